import pDefer from 'p-defer'
import type { Awaitable } from '../async/promises.js'
import type { Datastore, ExpectedRange, ReadOptions } from '../contract/datastore.js'
import { ConflictError, UnsupportedError } from '../contract/errors.js'
import { IF_SOLE_WRITER } from '../contract/messages.js'
import { type Bounds, boundsOfPrefix, intersect, isEmpty } from '../contract/ranges.js'
import type { CallOrder } from './order/call-order.js'
import type { Member } from './stack/member.js'

/**
 * Whether the ranges that a batch expects are checked by a scan of this store. If not, its driver checks them or passes
 * them on. Throws if neither would be right.
 */
export function scansRanges({ store, children, declared }: Member): boolean {
  const { checksRanges, shared = declared.checksExpect } = declared
  if (checksRanges !== undefined) return !checksRanges
  if (children.length === 0 && !shared) return true
  const link = children.length === 1 ? (declared.link?.(0) ?? {}) : undefined
  if (link && !link.prefixes && link.encodeKey === undefined) return false
  const why = shared
    ? `may have other writers, and cannot check a range as it writes. ${IF_SOLE_WRITER}`
    : 'moves keys. Its driver must map options.expectRanges too, and it must declare checksRanges.'
  throw new UnsupportedError(
    `A transaction's queries cannot be part of its commit, so nothing was written. The ${store.traits.type} store ${why}`,
  )
}

/**
 * The ranges that each transaction has scanned in this store. A commit with any other range reveals a wrapper that maps
 * keys but not `expectRanges`.
 */
export class ScannedRanges {
  readonly #member: Member
  readonly #byTransaction = new WeakMap<object, Bounds[]>()

  constructor(member: Member) {
    this.#member = member
  }

  note(transaction: object, range: Bounds): void {
    const scanned = this.#byTransaction.get(transaction) ?? []
    this.#byTransaction.set(transaction, scanned)
    scanned.push(range)
  }

  check(transaction: object, ranges: readonly ExpectedRange[]): void {
    const { children, declared } = this.#member
    if (children.length > 0 && declared.checksRanges !== false) return
    const scanned = this.#byTransaction.get(transaction) ?? []
    const wasScanned = (range: Bounds): boolean => {
      const { gte, lt } = intersect(range, boundsOfPrefix(''))
      const holds = (part: Bounds): boolean => part.gte === gte && part.lt === lt
      return isEmpty({ gte, lt }) || scanned.some((each) => holds(intersect({ gte, lt }, each)))
    }
    if (ranges.every(wasScanned)) return
    throw new UnsupportedError(
      "A transaction's queries cannot be part of its commit, so nothing was written. A wrapper in this stack does not " +
        'pass on the options of a scan, or maps its range and not options.expectRanges.',
    )
  }
}

/** Throws `ConflictError`, with a key that has come or gone, unless the range holds just its keys now. */
export async function checkRangeNow(
  store: Pick<Datastore, 'scan'>,
  { gte, lt, keys }: ExpectedRange,
  options: ReadOptions,
): Promise<void> {
  const unseen = new Set(keys)
  for await (const chunk of store.scan({ gte, lt, keysOnly: true, ordered: false, limit: keys.length + 1 }, options)) {
    for (const { key } of chunk) if (!unseen.delete(key)) throw new ConflictError(key)
  }
  for (const key of unseen) throw new ConflictError(key)
}

/**
 * Keeps other writes out of the ranges from now until a write has ended.
 *
 * @param start - Starts that write as any other. In its turn, it hands its work to `checked`.
 */
export function holdingRanges<T>(
  order: CallOrder,
  ranges: readonly ExpectedRange[],
  check: (range: ExpectedRange) => Promise<void>,
  start: (checked: (write: () => Awaitable<T>) => Promise<T>) => Promise<T>,
): Promise<T> {
  const earlier = order.afterWrites()
  const ended = pDefer<void>()
  let hasBegun = false
  const written = start(async (write) => {
    hasBegun = true
    try {
      await earlier
      for (const range of ranges) await check(range)
      return await write()
    } finally {
      ended.resolve()
    }
  })
  order.holdRanges(ranges, ended.promise)
  // An abort rejects at once, and a write that has begun goes on.
  written.catch(() => hasBegun || ended.resolve())
  return written
}
