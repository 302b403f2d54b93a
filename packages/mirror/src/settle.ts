import type { CallOptions } from '#core'
import { type Copy, SKEW_MS, copiesIn, copyTo, gave } from './copy.js'
import { type Intent, digestOf } from './record.js'
import type { Reading, Side } from './side.js'
import { type Sides, onEach } from './sides.js'

/** How many values are read from a side at a time. Their sizes are not known ahead. */
export const KEYS_PER_READ = 16

/** What each of the sides gives for each of the keys. */
export async function* readAcross(
  sides: readonly Side[],
  keys: readonly string[],
  options: CallOptions,
): AsyncGenerator<[key: string, readings: Map<Side, Reading>], void> {
  for (let start = 0; start < keys.length; start += KEYS_PER_READ) {
    const some = keys.slice(start, start + KEYS_PER_READ)
    const read = await Promise.all(sides.map((side) => side.read(some, options)))
    for (const [at, key] of some.entries()) {
      yield [key, new Map(sides.map((side, index) => [side, read[index]?.[at] as Reading]))]
    }
  }
}

/**
 * Finishes the writes that a kill cut short: if one side has such a write, all sides get it. Undoing it instead could
 * be wrong, since the write may have been acknowledged, and one side may have lost it since.
 *
 * @param intents - Oldest first.
 */
export async function finishWrites(sides: Sides, intents: readonly Intent[], options: CallOptions): Promise<void> {
  const copies = await lagging(sides, intents, options)
  const failures = await onEach([...copies.keys()], (side) => copyTo(side, copies.get(side) ?? [], options))
  if (failures.size > 0 && !sides.goOnWithout(failures)) throw failures.values().next().value
}

/** For a mirror that may not write: reads give what `finishWrites` would leave, since they avoid the sides that lag. */
export async function passOverLagging(sides: Sides, intents: readonly Intent[], options: CallOptions): Promise<void> {
  for (const [side, copies] of await lagging(sides, intents, options)) {
    const before = side.lost.size
    for (const { key } of copies) side.lost.add(key)
    side.lagging = side.lost.size - before
  }
}

/** For each side, the copies that it needs to finish the writes in `intents`. */
async function lagging(sides: Sides, intents: readonly Intent[], options: CallOptions): Promise<Map<Side, Copy[]>> {
  const { current } = sides
  if (current.length < 2) return new Map()
  const digests = new Map<string, Intent[1][]>()
  for (const [key, digest] of intents) digests.set(key, [digest, ...(digests.get(key) ?? [])])

  const copies = new Map<Side, Copy[]>(current.map((side) => [side, []]))
  for await (const [key, readings] of readAcross(current, [...digests.keys()], options)) {
    // A write that changes only the deadline has the same digest as before. Prefer the later deadline, which loses
    // nothing.
    const held = copiesIn(key, readings)
      .filter(({ from }) => from.trusts(key))
      .sort(({ deadline: a = Number.MAX_VALUE }, { deadline: b = Number.MAX_VALUE }) => b - a)
    const written = digests.get(key)?.flatMap((digest) => held.filter(({ value }) => digestOf(value) === digest))
    // If no side has what was written, it may have expired on one, and another still hold what it replaced.
    const winner = written?.[0] ?? held.find(({ value, from }) => from.expires && !value) ?? held[0]
    if (!winner) continue
    for (const side of current) if (!gave(readings.get(side), winner)) copies.get(side)?.push(winner)
  }
  return copies
}

/**
 * After a write that failed, each side may hold a different part of it. This keeps the first side that is readable and
 * not being repaired, and drops the sides that differ from it. Returns false if there is no such side.
 */
export async function dropDiffering(sides: Sides, keys: readonly string[], options: CallOptions): Promise<boolean> {
  const { current } = sides
  if (current.length < 2) return true
  const differ = new Map(current.map((side) => [side, new Set<Side>()]))
  const unreadable = new Set<Side>()
  for await (const [, readings] of readAcross(current, keys, options)) {
    for (const [side, reading] of readings) {
      if (reading.error) unreadable.add(side)
      else for (const other of current) if (!gave(readings.get(other), reading, SKEW_MS)) differ.get(side)?.add(other)
    }
  }
  if (unreadable.size === 0 && [...differ.values()].every(({ size }) => size === 0)) return true
  const kept = sides.current.find((side) => differ.has(side) && !unreadable.has(side) && side.doubts.length === 0)
  if (!kept) return false
  for (const side of differ.get(kept) ?? []) sides.drop(side, 'A write that failed left it different from the others.')
  return true
}
