import type { BatchOptions, Datastore, ReadOptions } from '../../contract/datastore.js'
import { type ExpectedRange, WITNESS, Witness, cannotWatch, checkListing } from '../../contract/witness.js'

/** The stacks that were seen to bring a witness down with a batch. */
const proven = new WeakSet<Datastore>()

/** `ConflictError` unless the range, as the top of the store spells it, holds just its keys now. */
export function checkRangeNow(store: Datastore, range: ExpectedRange, options: ReadOptions): Promise<void> {
  return checkListing(range, store.scan({ gte: range.gte, lt: range.lt, keysOnly: true, ordered: false }, options))
}

/**
 * Options for one batch on this store that also expects these ranges. `ConflictError` if one has changed already, and
 * `UnsupportedError` if the stack would not check them.
 *
 * @param options - The batch's. They must expect at least one key.
 */
export async function guardRanges(
  store: Datastore,
  ranges: readonly ExpectedRange[],
  options: BatchOptions,
): Promise<BatchOptions> {
  const witness = new Witness()
  const guarded = { ...options, [WITNESS]: witness }
  const plain = { ...guarded, ttlMs: undefined, sync: undefined, atomic: undefined }
  for (const range of ranges) {
    const before = witness.scans
    await checkRangeNow(store, range, { ...plain, expect: undefined } as ReadOptions)
    if (witness.scans === before)
      throw cannotWatch('A store in this stack answers a scan without passing its options on')
  }
  if (proven.has(store)) return guarded
  // A wrapper that drops the witness must be found out before it is given anything to write.
  await store.batch([], plain)
  if (!witness.wasClaimed) throw cannotWatch('A wrapper in this stack does not pass the conditions of a batch on')
  proven.add(store)
  return guarded
}
