import { CorruptError, type Datastore, type Expectation, type ReadOptions, compareKeys } from '#core'
import { type Bounds, type ExpectedRange, contains, intersect, isEmpty, quote, successor } from '#kit'
import { isCovered } from '../definitions.js'
import { Fields, Misfit } from '../fields.js'
import type { Index } from '../format.js'
import { type Span, spansOf } from './ranges.js'
import type { IndexRequest, IndexRun, Position } from './run.js'

type Match = IndexRun['matches'][number]

/** The next entries of a lookup, and what was read for them. */
export interface EntriesRead extends Pick<IndexRun, 'matches' | 'next'> {
  expect: Expectation[]
  expectRanges: ExpectedRange[]
  isOneChunk: boolean
}

export async function readEntries(
  child: Datastore,
  index: Index,
  request: IndexRequest,
  options: ReadOptions,
): Promise<EntriesRead> {
  const { root, definition } = index
  const { name, terms, after, until, writes } = request
  const { reverse } = terms
  const clear = spansOf(name, definition, terms)
  // A hashed index is asked for one path.
  const asked = index.secret ? (clear[0] as Span).gte : undefined
  const [hash] = asked === undefined ? [] : await index.hash([asked])
  const spans = hash ? [{ gte: hash, lt: `${hash}0` }] : clear
  const order = (a: string, b: string): number => (reverse ? compareKeys(b, a) : compareKeys(a, b))
  const compare = (a: Position, b: Position): number => order(a[0], b[0]) || order(a[1], b[1])
  const upTo = ([at]: Position): Bounds => (reverse ? { gte: root + at } : { lt: successor(root + at) })
  const onFrom = ([at]: Position): Bounds => (reverse ? { lt: successor(root + at) } : { gte: root + at })

  const read: EntriesRead = { matches: [], next: undefined, expect: [], expectRanges: [], isOneChunk: true }
  // The scan starts at the entry that was read last, since a unique entry may name more records. So read one more.
  let left = request.limit + (after ? 1 : 0)
  let [last, looks] = [undefined as Position | undefined, 0]
  for (const { gte, lt } of reverse ? spans.toReversed() : spans) {
    const limits = [after && onFrom(after), until && upTo(until)].filter((each) => each !== undefined)
    const bounds = limits.reduce(intersect, { gte: root + gte, lt: root + lt })
    if (left === 0 || isEmpty(bounds)) continue
    const entries: string[] = []
    let chunks = 0
    for await (const chunk of child.scan({ ...bounds, reverse, limit: left, keysOnly: !definition.unique }, options)) {
      chunks++
      for (const entry of chunk) {
        const { path, keys } = index.parse(entry)
        if (keys.length === 0)
          throw new CorruptError(`An entry of the index ${quote(name)} is damaged. Run scrub to repair it.`)
        entries.push(entry.key)
        if (writes && index.isClaim(path)) read.expect.push({ key: entry.key, value: entry.value })
        for (const key of keys.sort(order)) {
          last = positionOf(index, path, key)
          if (!after || compare(last, after) > 0) read.matches.push({ key, path: asked ?? path, position: last })
        }
      }
    }
    looks += Math.max(chunks, 1)
    if ((left -= entries.length) === 0) read.next = last
    // Only a transaction keeps what was read.
    if (!writes) continue
    const seen = read.next ? intersect(bounds, upTo(read.next)) : bounds
    read.expectRanges.push({ ...seen, keys: reverse ? entries.reverse() : entries })
  }
  read.isOneChunk = looks < 2
  if (!writes?.length) return read

  const written = new Set(writes.map(({ key }) => key))
  const isInRun = ({ path, position }: Match): boolean =>
    clear.some((span) => contains(span, path)) &&
    (!after || compare(position, after) > 0) &&
    (!read.next || compare(position, read.next) <= 0)
  const own = writes.flatMap(({ key, value }) => {
    const paths = value && isCovered(key, definition) ? Fields.of(value).pathsIn(definition) : []
    if (paths instanceof Misfit) return []
    return paths.map((path) => ({ key, path, position: positionOf(index, hash ?? path, key) })).filter(isInRun)
  })
  const matches = [...read.matches.filter(({ key }) => !written.has(key)), ...own]
  return { ...read, matches: matches.sort((a, b) => compare(a.position, b.position)) }
}

function positionOf(index: Index, path: string, key: string): Position {
  return index.isClaim(path) ? [path, key] : [path + key, '']
}
