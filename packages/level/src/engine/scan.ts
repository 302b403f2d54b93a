import { isUtf8 } from 'node:buffer'
import type { CallOptions, Entry, Range } from '#core'
import { DEFAULT_LIMITS, boundsOfPrefix, intersect, rangeAfter } from '#kit'
import { CHUNK_ENTRIES } from '../chunks.js'
import { otherKeysError } from '../other-keys.js'
import { translate } from './database.js'
import type { Engine } from './engine.js'
import { plain } from './reader.js'
import { type Row, type RowSource, openIterator } from './rows.js'
import type { Session } from './session.js'
import type { Snapshot } from './snapshot.js'

const SLASH = 0x2f
const NO_VALUE = new Uint8Array()

/**
 * Lists a range, reading one chunk ahead. If LevelDB is restarted meanwhile, it goes on after its last key.
 * @param isWhole - Refuse another program's keys, rather than pass over them.
 */
export async function* scan(
  engine: Engine,
  range: Range,
  snapshot: Snapshot | undefined,
  isWhole: boolean,
  options: CallOptions,
): AsyncGenerator<Entry[]> {
  let rest = range
  let wanted = range.limit ?? Infinity
  let rawKeys = snapshot !== undefined
  const onOtherKey = (key: string | Uint8Array): void => {
    if (isWhole) throw otherKeysError(engine.path, key)
  }

  for (;;) {
    const { session, source, damage } = await engine.read(options, (session) => {
      const { bounds, error } = session.readable(intersect(rest, boundsOfPrefix('')), range.reverse ?? false)
      return { session, source: openRows(session, { ...rest, ...bounds }, snapshot, rawKeys), damage: error }
    })
    const read = (): Promise<Row[]> => source.nextv(Math.min(wanted, CHUNK_ENTRIES))
    try {
      const other = isWhole && (await session.otherKey())
      if (other) onOtherKey(other)
      let rows = await read()
      // Bytes that are not UTF-8 are decoded to U+FFFD, which a key may also really hold. Only its bytes can tell.
      while (rows.length > 0 && (rawKeys || !rows.some(([key]) => key.includes('\ufffd')))) {
        const chunk = toEntries(rows, range.keysOnly === true, onOtherKey)
        wanted -= chunk.length
        const ahead = wanted > 0 ? read() : undefined
        ahead?.catch(() => {})
        const last = chunk.at(-1)?.key
        if (last !== undefined) {
          rest = rangeAfter(rest, last)
          yield chunk
        }
        if (!ahead) return
        rows = await ahead
      }
      if (rows.length === 0 && !session.closed) {
        if (damage) throw damage
        return
      }
      rawKeys ||= rows.length > 0
    } catch (error) {
      if (!session.closed) throw translate(error, engine.path)
    } finally {
      await source.close()
    }
  }
}

function openRows(session: Session, range: Range, snapshot: Snapshot | undefined, rawKeys: boolean): RowSource {
  const { gte = '/', lt = '0', reverse = false } = range
  if (snapshot) return session.own(snapshot).rows({ gte, lt }, reverse)
  const openFrom = (gte: string): RowSource =>
    openIterator<string | Buffer>(session.db, {
      gte,
      lt,
      reverse,
      values: !range.keysOnly,
      keyEncoding: rawKeys ? 'buffer' : 'utf8',
      // An empty string costs less to make than an empty buffer.
      valueEncoding: range.keysOnly ? 'utf8' : 'buffer',
    })
  return reverse ? openFrom(gte) : session.gaps.skip(gte, lt, openFrom)
}

/** Leaves out what another program stored under a key that no call of ours could name. */
function toEntries(rows: readonly Row[], keysOnly: boolean, onOtherKey: (key: string | Buffer) => void): Entry[] {
  const entries: Entry[] = []
  for (const [stored, value] of rows) {
    const key = typeof stored === 'string' ? stored : isUtf8(stored) && stored.toString()
    if (key && isValid(key)) entries.push({ key, value: keysOnly ? NO_VALUE : plain(value) })
    else onOtherKey(stored)
  }
  return entries
}

function isValid(key: string): boolean {
  if (key.charCodeAt(key.length - 1) === SLASH) return false
  return key.length * 3 <= DEFAULT_LIMITS.maxKeyBytes || Buffer.byteLength(key) <= DEFAULT_LIMITS.maxKeyBytes
}
