import type { BatchOptions, Datastore, ReadOptions } from '../../contract/datastore.js'
import { type ExpectedRange, WITNESS, Witness, cannotWatch, checkListing } from '../../contract/witness.js'
import { endsRanges } from '../../runtime/ranged-write.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'

/** The stacks with one way down, which were seen to bring a witness along it with a batch. */
const proven = new WeakSet<Datastore>()

/** `ConflictError` unless the range, as the top of the store spells it, holds just its keys now. */
export function checkRangeNow(store: Datastore, range: ExpectedRange, options: ReadOptions): Promise<void> {
  return checkListing(range, store.scan({ gte: range.gte, lt: range.lt, keysOnly: true, ordered: false }, options))
}

/**
 * Whether an engine finds the range empty in one look, which needs no batch to confirm it. Beneath a wrapper that hides
 * keys, an empty answer may have taken many.
 */
export async function isEmptyAtOnce(store: Datastore, range: ExpectedRange, options: ReadOptions): Promise<boolean> {
  if (range.keys.length > 0) return false
  const witness = new Witness()
  await checkRangeNow(store, range, { ...options, [WITNESS]: witness } as ReadOptions)
  const { checksRanges, standIn } = witness.foundEmpty ? memberOf(witness.foundEmpty).declared : {}
  return checksRanges === true && !standIn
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
  if (hasOneWay(memberOf(store))) proven.add(store)
  return guarded
}

function hasOneWay(member: Member): boolean {
  return endsRanges(member) || (member.children.length === 1 && member.children.every(hasOneWay))
}
