import type { Datastore, Expectation, ExpectedRange, WriteOptions } from '../../contract/datastore.js'
import { ReadOnlyError, UnsupportedError } from '../../contract/errors.js'
import { intersect, isEmpty } from '../../contract/ranges.js'
import { checkExpectations, keysOf } from '../../contract/writes.js'
import { memberOf } from '../../runtime/stack/member.js'
import { stackOf } from '../../runtime/stack/stack.js'
import { snapshot } from '../snapshots/snapshot.js'
import type { PendingWrites } from './pending-writes.js'

/** For a transaction that writes nothing: throws `ConflictError` unless all its reads are true at one instant. */
export async function confirm(store: Datastore, pending: PendingWrites, options: WriteOptions): Promise<void> {
  const [reads, ranges, hidden] = [await pending.expectations(), pending.ranges(), pending.hidden()]
  const isOneLook = ranges[0] ? wasOneLook(store, ranges[0]) : hidden[0]?.isOneLook !== false
  if (reads.length + ranges.length + hidden.length < 2 && isOneLook) return
  if (ranges.length + hidden.length === 0 && !mayChangeWhileRead(store, reads)) {
    return checkExpectations(reads, await store.getMany(keysOf(reads), options))
  }
  try {
    return await store.batch([], await pending.guard({ ...options, sync: undefined }))
  } catch (error) {
    if (!(error instanceof UnsupportedError || error instanceof ReadOnlyError)) throw error
  }
  // An empty conditional batch cannot check these reads, as when they span mounts. Reading the live store again could
  // mix two states just as the first reads could, so they are checked in a snapshot.
  const view = await snapshot(store, options)
  try {
    await pending.checkIn(view, options)
  } finally {
    await view.close()
  }
}

/**
 * Whether the back end found the range empty in a single read, which needs no confirming. Beneath a wrapper that hides
 * keys, a range that looks empty may have taken many reads.
 */
function wasOneLook(store: Datastore, range: ExpectedRange): boolean {
  const { layers, expires } = stackOf(store)
  const [only, other] = layers.filter(({ isBackEnd }) => isBackEnd)
  // The keys that wrappers hide all start with a dot.
  if (range.keys.length > 0 || expires || other || !isEmpty(intersect(range, { gte: '/.', lt: '//' }))) return false
  return (
    only?.span?.exact === true && only.span.outer === '' && memberOf(only.route.store).declared.checksRanges === true
  )
}

/** On a back end such as S3, a `getMany` is several requests, and other writers can change a key and change it back meanwhile. */
function mayChangeWhileRead(store: Datastore, reads: readonly Expectation[]): boolean {
  const stack = stackOf(store)
  return stack.layers.some((layer) => {
    const { store: backEnd } = layer.route
    if (!layer.shared || memberOf(backEnd).declared.remote || backEnd.traits.atomicBatch) return false
    return reads.some(({ key }) => stack.reaches(key, layer))
  })
}
