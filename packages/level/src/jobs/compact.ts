import { CorruptError, type JobOptions } from '#core'
import { flush, translate } from '../engine/database.js'
import type { Engine } from '../engine/engine.js'
import type { Session } from '../engine/session.js'
import type { Change } from '../engine/writer.js'
import { findVersion } from '../folder/find-version.js'
import { sizeOf } from '../folder/inspect.js'
import { compareInternalKeys, userKey } from '../format/internal-key.js'
import type { Table } from '../format/manifest.js'

/** A compaction cannot be aborted, so each is kept to about this size. */
const SLICE_BYTES = 16 << 20

/** After a key, this makes one that sorts just behind it. It is not UTF-8, so no call can name it. */
const JUST_AFTER = Buffer.of(0, 0xff)

const AFTER_ALL_KEYS = Buffer.alloc(256, 0xff)

/** Rewrites every table without its dead entries, a slice of the keys at a time, while traffic goes on. */
export async function compact(engine: Engine, { signal, onProgress }: JobOptions): Promise<void> {
  await engine.recover()
  const session = await engine.use((running) => running)
  try {
    const tables = await flushedTables(engine, session)
    const total = sizeOf(tables)
    let done = 0
    // Before anything moves, since a slice also moves tables that reach into it from outside.
    for (const key of splitKeys(tables)) await touch(session, [key])

    for (const { from, to, starting } of slices(tables)) {
      signal?.throwIfAborted()
      await disturb(session, starting)
      await session.db.compactRange(from, to)
      onProgress?.({ done: (done += sizeOf(starting)), total })
    }
    await flush(session.db)
    // A failed compaction shows only in that the next write fails.
    await touch(session, [JUST_AFTER])
  } catch (error) {
    throw signal?.aborted ? error : (session.writer.failure ?? translate(error, engine.path))
  }
}

/** The tables once the logs are among them, by their first key. */
async function flushedTables(engine: Engine, session: Session): Promise<Table[]> {
  if (session.writer.failure) throw session.writer.failure
  await flush(session.db)
  const { version } = await findVersion(engine.folder, undefined)
  if (!version) throw new CorruptError(`${engine.path}: the manifest does not match the files. Run check.`)
  return version.tables.sort((a, b) => compareInternalKeys(a.smallest, b.smallest))
}

/** Spans that cover all keys between them, each with the tables that start in it. */
function* slices(tables: readonly Table[]): Generator<{ from: Buffer; to: Buffer; starting: Table[] }> {
  let from: Buffer = Buffer.alloc(0)
  let starting: Table[] = []
  let bytes = 0
  for (const table of tables) {
    if (bytes >= SLICE_BYTES) {
      const to = userKey(table.smallest)
      yield { from, to, starting }
      ;[from, starting, bytes] = [to, [], 0]
    }
    starting.push(table)
    bytes += table.size
  }
  yield { from, to: AFTER_ALL_KEYS, starting }
}

/**
 * LevelDB rewrites a table in its deepest level only when something from above overlaps it, so what another program's
 * snapshot once pinned there would stay for ever. Deleting an absent key inside each table supplies that something.
 */
async function disturb(session: Session, tables: readonly Table[]): Promise<void> {
  const absent: Buffer[] = []
  for (const { smallest, largest } of tables) {
    const key = userKey(smallest)
    if (!key.equals(userKey(largest))) absent.push(Buffer.concat([key, JUST_AFTER]))
    // Several writes of one key, with no room between them.
    else if (!smallest.equals(largest)) await touch(session, [key])
  }
  await touch(session, absent)
}

/**
 * Keys whose writes lie in two tables of one level, as another program's snapshot can leave them. The newer table may be compacted
 * without the older, whose stale value then shows; a fresh write of the key covers both.
 */
export function splitKeys(tables: readonly Table[]): Buffer[] {
  const lastInLevel = new Map<number, Buffer>()
  const keys: Buffer[] = []
  for (const { level, smallest, largest } of tables) {
    const key = userKey(smallest)
    if (level > 0 && lastInLevel.get(level)?.equals(key) && !keys.at(-1)?.equals(key)) keys.push(key)
    lastInLevel.set(level, userKey(largest))
  }
  return keys
}

/** Writes each key as it is: its value again, or a delete if it has none. */
function touch({ db, writer }: Session, keys: Buffer[]): Promise<void> {
  return writer.rewrite(async () => {
    const values: (Buffer | undefined)[] = await db.getMany(keys, { fillCache: false })
    return keys.map((key, at): Change => {
      const value = values[at]
      return value ? { type: 'put', key, value } : { type: 'delete', key }
    })
  })
}
