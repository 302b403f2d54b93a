import pDefer from 'p-defer'
import type { Awaitable } from '../async/promises.js'
import type { BatchOptions, Entry, Operation, Range, ReadOptions } from '../contract/datastore.js'
import { UnsupportedError } from '../contract/errors.js'
import { IF_SOLE_WRITER } from '../contract/messages.js'
import { WITNESS, type Witness, cannotWatch, checkListing, expectRanges } from '../contract/witness.js'
import type { CallOrder } from './order/call-order.js'
import type { Member } from './stack/member.js'

type Write<T> = (operations: readonly Operation[], options: BatchOptions) => Awaitable<T>

/** What a ranged write needs of its store's calls. */
interface Way<T> {
  order: CallOrder
  scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]>
  write: Write<T>
  /** Starts the write as any other, with `instead` in the place of `write`. */
  start(options: BatchOptions, instead?: Write<T>): Promise<T>
}

/** Whether a transaction's ranges are noted and checked at this store, and not beneath it. */
export function endsRanges({ children, declared }: Member): boolean {
  return children.length === 0 || declared.checksRanges !== undefined
}

/** Starts a write that holds only if the witness's ranges are as they were. */
export function startRangedWrite<T>(member: Member, witness: Witness, given: BatchOptions, way: Way<T>): Promise<T> {
  const { store, declared } = member
  const { ranges, entries } = witness.claim(store)
  const options = { ...given, [WITNESS]: undefined, expect: [...(given.expect ?? []), ...entries] }
  if (declared.checksRanges) return way.start({ ...options, [expectRanges]: ranges } as BatchOptions)
  if (declared.shared ?? declared.checksExpect) {
    const why = `The ${store.traits.type} store may have other writers, and cannot check a range as it writes`
    throw new UnsupportedError(`${cannotWatch(why).message} ${IF_SOLE_WRITER}`)
  }

  const earlier = way.order.afterWrites()
  const ended = pDefer<void>()
  let hasBegun = false
  const written = way.start(options, async (operations, own) => {
    hasBegun = true
    try {
      await earlier
      const reading = { ...own, expect: undefined }
      for (const range of ranges) {
        const { gte, lt, keys } = range
        await checkListing(
          range,
          way.scan({ gte, lt, keysOnly: true, ordered: false, limit: keys.length + 1 }, reading),
        )
      }
      return await way.write(operations, own)
    } finally {
      ended.resolve()
    }
  })
  way.order.holdRanges(ranges, ended.promise)
  // An abort rejects at once, and a write that has begun goes on.
  written.catch(() => hasBegun || ended.resolve())
  return written
}
