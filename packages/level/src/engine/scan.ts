import { isUtf8 } from 'node:buffer'
import type { Entry, Range } from '#core'
import { MAX_KEY_BYTES, boundsOfPrefix, ignore, intersect, rangeAfter } from '#core/internal'
import { CHUNK_BYTES, CHUNK_ENTRIES } from '../chunks.js'
import { translate } from './database.js'
import type { Engine } from './engine.js'
import { plain } from './reader.js'
import type { Session, Snapshot } from './session.js'

const SLASH = 0x2f
const NO_VALUE = new Uint8Array()

type Row = [key: string | Buffer, value: Buffer]

interface Cursor {
  session: Session
  iterator: { nextv(count: number): Promise<Row[]>; close(): Promise<void> }
}

/** Lists a range, reading one chunk ahead. If LevelDB is restarted meanwhile, it goes on after its last key. */
export async function* scan(engine: Engine, range: Range, snapshot: Snapshot | undefined): AsyncGenerator<Entry[]> {
  let rest = range
  let wanted = range.limit ?? Infinity
  let rawKeys = false

  for (;;) {
    const { session, iterator } = await engine.use((running) => openCursor(running, rest, snapshot, rawKeys))
    const read = (): Promise<Row[]> => iterator.nextv(Math.min(wanted, CHUNK_ENTRIES))
    try {
      let rows = await read()
      // Bytes that are not UTF-8 are decoded to U+FFFD, which a key may also really hold. Only its bytes can tell.
      while (rows.length > 0 && (rawKeys || !rows.some(([key]) => key.includes('\ufffd')))) {
        const chunk = toEntries(rows, range.keysOnly === true)
        wanted -= chunk.length
        const ahead = wanted > 0 ? read() : undefined
        ahead?.catch(ignore)
        const last = chunk.at(-1)?.key
        if (last !== undefined) {
          rest = rangeAfter(rest, last)
          yield chunk
        }
        if (!ahead) return
        rows = await ahead
      }
      if (rows.length === 0 && !session.closed) return
      rawKeys ||= rows.length > 0
    } catch (error) {
      if (!session.closed) throw translate(error, engine.path)
    } finally {
      await iterator.close()
    }
  }
}

function openCursor(session: Session, range: Range, snapshot: Snapshot | undefined, rawKeys: boolean): Cursor {
  const { gte = '/', lt = '0' } = intersect(range, boundsOfPrefix(''))
  session.checkReadable({ gte, lt })
  const iterator = session.db.iterator<string | Buffer, Buffer>({
    gte,
    lt,
    reverse: range.reverse ?? false,
    values: !range.keysOnly,
    keyEncoding: rawKeys ? 'buffer' : 'utf8',
    // An empty string costs less to make than an empty buffer.
    valueEncoding: range.keysOnly ? 'utf8' : 'buffer',
    highWaterMarkBytes: CHUNK_BYTES,
    snapshot: session.nativeOf(snapshot),
  })
  return { session, iterator }
}

/** Leaves out what another program stored under a key that no call of ours could name. */
function toEntries(rows: readonly Row[], keysOnly: boolean): Entry[] {
  const entries: Entry[] = []
  for (const [stored, value] of rows) {
    if (typeof stored !== 'string' && !isUtf8(stored)) continue
    const key = typeof stored === 'string' ? stored : stored.toString()
    if (key.charCodeAt(key.length - 1) === SLASH) continue
    if (key.length * 3 > MAX_KEY_BYTES && Buffer.byteLength(key) > MAX_KEY_BYTES) continue
    entries.push({ key, value: keysOnly ? NO_VALUE : plain(value) })
  }
  return entries
}
