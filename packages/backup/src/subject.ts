import {
  type CallOptions,
  CorruptError,
  type Datastore,
  type Entry,
  type ReadOptions,
  UnsupportedError,
  compareKeys,
} from '#core'
import { checkWhole, quote, sourceOfSnapshot, stackOf, verifyStored } from '#kit'
import { END, type Item, Kind } from './items.js'
import { type Keeper, type Position, encodePosition, fits, keepersOf } from './keepers.js'
import { isCurrent } from './reached.js'

/** What a backup reads. */
interface Subject {
  /** The backup's own snapshot, which gives the data. */
  view: Datastore
  /** Where records come from: the store or, if that is a snapshot, what it was taken of. */
  stack: Datastore
  /** Options that read a store in `stack` as of the snapshot that was taken of it. */
  at: (options: CallOptions) => ReadOptions
  keepers: Keeper[]
}

export function subjectOf(view: Datastore): Subject {
  let source = sourceOfSnapshot(view) as Pick<Subject, 'stack' | 'at'>
  for (let deeper; (deeper = sourceOfSnapshot(source.stack));) source = deeper
  // Chosen now, since a side of a mirror that is healed later was still behind at the snapshot.
  return { view, ...source, keepers: keepersOf(source.stack).filter(({ route }) => isCurrent(route)) }
}

/** The data, then each keeper's records. Counts the entries. */
export async function* itemsOf(
  { view, stack, at, keepers }: Subject,
  options: { signal: AbortSignal },
  count = { entries: 0 },
): AsyncGenerator<Item[]> {
  await checkWhole(stack, options)
  for (const {
    route: { path, span },
    remote,
  } of stackOf(stack).layers) {
    if (!span?.exact || span.inner !== '' || remote?.does !== 'records the writes') continue
    throw new UnsupportedError(
      `A backup from here would leave out the records within ${path}. Back up that store itself.`,
    )
  }
  await verifyStored(stack, options)
  for await (const chunk of inOrder(view.scan({}, { ...options, withBlobs: true }))) {
    count.entries += chunk.length
    yield chunk.map(({ key, value, expiresAt: deadline }) => ({
      kind: deadline === undefined ? Kind.entry : Kind.expiring,
      key,
      value,
      deadline,
    }))
  }

  const saved: Position[] = []
  for (const { records, position } of keepers) {
    // The other side of a mirror has the same.
    if (saved.some((other) => fits(other, position))) continue
    saved.push(position)
    yield [{ kind: Kind.keeper, key: '', value: encodePosition(position) }]
    for await (const chunk of inOrder(records.read(at(options)))) {
      yield chunk.map(({ key, value }) => ({ kind: Kind.entry, key, value }))
    }
  }
  await verifyStored(stack, options)
  yield [END]
}

/** A store that lists its keys wrongly must fail the backup now, and not the restore on the day it is needed. */
async function* inOrder<T extends Entry>(chunks: AsyncIterable<T[]>): AsyncGenerator<T[]> {
  let last = ''
  for await (const chunk of chunks) {
    for (const { key } of chunk) {
      if (compareKeys(key, last) <= 0) {
        throw new CorruptError(
          `The store listed ${quote(key)} after ${quote(last)}. A scan must give each key once, in UTF-8 byte order.`,
        )
      }
      if (!key.startsWith('/') || key.endsWith('/')) {
        throw new CorruptError(`The store listed ${quote(key)}, which is not a key, so no store could take it back.`)
      }
      last = key
    }
    yield chunk
  }
}
