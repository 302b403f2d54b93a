import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { CorruptError, type Finding, type JobOptions } from '#core'
import { unlessGone } from '#disk'
import type { Slice } from '#kit'
import { flush, translate } from '../engine/database.js'
import type { Engine } from '../engine/engine.js'
import type { Session } from '../engine/session.js'
import type { Change } from '../engine/writer.js'
import { findVersion } from '../folder/find-version.js'
import { sizeOf } from '../folder/inspect.js'
import { type Listing, tableName } from '../folder/listing.js'
import { compareInternalKeys, userKey } from '../format/internal-key.js'
import type { Table } from '../format/manifest.js'
import { verifyTable } from '../format/table.js'
import { examine } from './examine.js'
import { type Position, type Span, encodePosition, firstPosition, isDue, overlaps, spanOf } from './position.js'

/** A compaction cannot be aborted, so each is kept to about this size. */
const PIECE_BYTES = 16 << 20
/** About one table, which is the least that LevelDB rewrites. */
const PACED_PIECE_BYTES = 1 << 20

/** Appended to a key, this makes a key that sorts just after it. It is not UTF-8, so no call can name it. */
const JUST_AFTER = Buffer.of(0, 0xff)

/** A span of keys to compact at once, with the tables that start in it. */
interface Piece extends Span {
  starting: Table[]
}

/**
 * Rewrites tables without their dead entries, a piece of the keys at a time, while traffic goes on. Returns the damage
 * that it met, and stops at any that is left.
 */
export async function compact(
  engine: Engine,
  slice: Slice,
  resumed: Position | undefined,
  options: JobOptions,
): Promise<Finding[]> {
  const { signal } = options
  await engine.recover()
  const session = await engine.use((running) => running)
  let suspects: number[] | undefined = []
  try {
    if (session.damage.length === 0) suspects = await compactPieces(engine, session, slice, resumed, options)
  } catch (error) {
    throw signal?.aborted ? error : (session.writer.failure ?? translate(error, engine.path))
  }
  if (!suspects) return []
  const findings = await examine(engine, 0, { signal }, suspects)
  if (findings.some(({ repaired }) => !repaired)) return findings
  return [...findings, ...(await compact(engine, slice, resumed, options))]
}

/** Returns the tables that failed their checksums, if it stopped for that. */
async function compactPieces(
  engine: Engine,
  session: Session,
  slice: Slice,
  resumed: Position | undefined,
  { signal, onProgress }: JobOptions,
): Promise<number[] | undefined> {
  if (session.writer.failure) throw session.writer.failure
  const verified = new Set<number>()
  let cost = 0
  // A job in slices may have run its scrub days ago, so it verifies the tables again before it compacts them.
  const verify = async (listing: Listing, tables: readonly Table[]): Promise<number[] | undefined> => {
    for (const { number, size } of tables) {
      signal?.throwIfAborted()
      if (verified.has(number)) continue
      const isSound = await unlessGone(verifyTable(join(engine.folder, tableName(listing, number))))
      if (isSound === false) return [number]
      if (isSound) cost += size
      verified.add(number)
    }
    return undefined
  }

  if (slice.isPaced) {
    const { listing, tables } = await tablesOf(engine)
    // Verify levels 0 and 1 first, since the flush below can set off their compaction.
    const suspects = await verify(
      listing,
      tables.filter(({ level }) => level <= 1),
    )
    if (suspects) return suspects
  }
  await flush(session.db)
  const { listing, tables } = await tablesOf(engine)
  const span = spanOf(slice.prefix)
  const position = resumed ? { ...resumed } : { ...firstPosition(listing, tables, span), compacts: true }
  const inside = tables.filter((table) => startsIn(table, span))
  const due = inside.filter((table) => isDue(table, position) && startsIn(table, { ...span, from: position.key }))
  const total = sizeOf(inside)
  let done = total - sizeOf(due)
  // Rewrite split keys before any compaction, since a piece also compacts tables that reach into it from outside.
  for (const key of splitKeys(tables)) await touch(session, [key])

  for (const piece of pieces(due, { ...span, from: position.key }, slice.isPaced ? PACED_PIECE_BYTES : PIECE_BYTES)) {
    signal?.throwIfAborted()
    const suspects = slice.isPaced && (await verify(listing, drawnIn(tables, piece)))
    if (suspects) return suspects
    // LevelDB compacts by itself meanwhile, and what it has just rewritten has no dead entries left.
    const isUnchanged = ({ number }: Table): boolean => existsSync(join(engine.folder, tableName(listing, number)))
    await disturb(session, piece.starting.filter(isUnchanged))
    await session.db.compactRange(piece.from, piece.to)
    const bytes = sizeOf(piece.starting)
    onProgress?.({ done: (done += bytes), total })
    position.key = piece.to
    position.budget -= bytes
    if (piece.to === span.to || (await slice.step(cost + bytes, encodePosition(position)))) break
    cost = 0
  }
  await flush(session.db)
  // A failed compaction shows only in that the next write fails.
  await touch(session, [JUST_AFTER])
  return undefined
}

/** The tables by their first key. */
async function tablesOf(engine: Engine): Promise<{ listing: Listing; tables: Table[] }> {
  const { listing, version } = await findVersion(engine.folder, undefined)
  if (!version) throw new CorruptError(`${engine.path}: the manifest does not match the files. Run check.`)
  return { listing, tables: version.tables.sort((a, b) => compareInternalKeys(a.smallest, b.smallest)) }
}

function startsIn({ smallest }: Table, { from, to }: Span): boolean {
  return userKey(smallest).compare(from) >= 0 && userKey(smallest).compare(to) <= 0
}

/** Pieces that cover the span between them. */
function* pieces(tables: readonly Table[], span: Span, pieceBytes: number): Generator<Piece> {
  let { from } = span
  let starting: Table[] = []
  let bytes = 0
  for (const table of tables) {
    const to = userKey(table.smallest)
    if (bytes >= pieceBytes && to.compare(from) > 0) {
      yield { from, to, starting }
      ;[from, starting, bytes] = [to, [], 0]
    }
    starting.push(table)
    bytes += table.size
  }
  yield { from, to: span.to, starting }
}

/** The tables that overlap the span, and those in the levels next to them that LevelDB merges them with. */
function drawnIn(tables: readonly Table[], span: Span): Table[] {
  const withNeighbours = (some: readonly Table[], step: number): Table[] => {
    const reach = some.map(({ level, smallest, largest }) => ({ level, from: userKey(smallest), to: userKey(largest) }))
    return tables.filter((table) => reach.some((each) => table.level === each.level + step && overlaps(table, each)))
  }
  const direct = tables.filter((table) => overlaps(table, span))
  const merged = [...direct, ...withNeighbours(direct, 1)]
  return [...merged, ...withNeighbours(merged, -1)]
}

/**
 * Makes LevelDB rewrite these tables. It rewrites a table in its deepest level only when a table from a level above
 * overlaps it, so dead entries that another program's snapshot once pinned there would stay for ever. Deleting an
 * absent key inside each table's range creates that overlap.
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
