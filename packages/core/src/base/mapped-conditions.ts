import { mapSoon } from '../async/map-soon.js'
import { type Awaitable, isPromise } from '../async/promises.js'
import { MAX_LISTED_ENTRIES, checkEntriesRead } from '../contract/arguments.js'
import type {
  BatchOptions,
  Datastore,
  Expectation,
  ExpectedRange,
  Operation,
  ReadOptions,
} from '../contract/datastore.js'
import { ConflictError } from '../contract/errors.js'
import { RECORDS_PREFIX, compareKeys } from '../contract/keys.js'
import { type Bounds, contains } from '../contract/ranges.js'
import { checkExpectations, keysOf, sameValue } from '../contract/writes.js'
import { errorAbove } from '../runtime/stack/locate.js'
import type { Member } from '../runtime/stack/member.js'
import { type Mapping, bytesOf } from './mapping.js'

/** Turns the conditions of a batch on a transform into conditions on its child. */
export class MappedConditions {
  readonly #member: Member
  readonly #child: Datastore
  readonly #mapping: Mapping
  /** The child's keys that transactions' scans have met and left out. Their commits then need not scan for them. */
  readonly #passedOver = new Set<string>()

  constructor(member: Member, child: Datastore, mapping: Mapping) {
    this.#member = member
    this.#child = child
    this.#mapping = mapping
  }

  /** Whether the child lists just the keys that were asked for. An author's `encodeRange` may give wider bounds. */
  get isExact(): boolean {
    const { expires, link } = this.#member.declared
    return !expires && (!this.#mapping.has('decodeKey') || link?.(0).prefixes !== undefined)
  }

  passOver(stored: string, options: ReadOptions): void {
    if (!options.uncached || stored.includes(`${RECORDS_PREFIX}/`)) return
    if (this.#passedOver.size >= MAX_LISTED_ENTRIES) this.#passedOver.clear()
    this.#passedOver.add(stored)
  }

  /**
   * Writes the batch, and after a conflict works out the child's conditions again. A write through another stack may
   * have stored an expected value with different bytes, which is no real conflict.
   */
  async write(encoded: readonly Operation[], options: BatchOptions): Promise<void> {
    const ranges = (options.expectRanges ?? []).map((own): Listing => {
      const bounds = this.#mapping.encodeRange(own)
      const others = [...this.#passedOver].filter((key) => contains(bounds, key) && this.#passedOver.delete(key))
      return { own, bounds, others }
    })
    let failed: { conditions: Conditions; conflict: ConflictError } | undefined
    for (;;) {
      const looking = this.#conditionsOf(options, ranges)
      const conditions = isPromise(looking) ? await looking : looking
      if (failed && isSame(conditions, failed.conditions)) throw failed.conflict
      try {
        return await this.#child.batch(encoded, { ...options, ...conditions })
      } catch (error) {
        const above = errorAbove(this.#member.declared.link?.(0) ?? {}, error)
        if (!(above instanceof ConflictError)) throw above
        failed = { conditions, conflict: above }
        if (!this.isExact) for (const range of ranges) range.others = await this.#list(range.bounds, options)
      }
    }
  }

  /** Equal values need not be stored alike, so the decoded ones are compared and the child expects the stored ones. */
  #conditionsOf(options: BatchOptions, ranges: readonly Listing[]): Awaitable<Conditions> {
    const { encodeKey, decodeKey } = this.#mapping
    const { expires } = this.#member.declared
    const { expect = [] } = options
    // If this wrapper expires keys, a key in the child may have expired, which only its value shows. Otherwise every
    // key that the child has in the range is present.
    const present = new Map<string, boolean>()
    for (const { own, others } of ranges) {
      const listed = new Set(own.keys)
      for (const key of others.map(decodeKey)) {
        if (key === undefined || !contains(own, key) || listed.has(key)) continue
        if (!expires) throw new ConflictError(key)
        present.set(key, false)
      }
      if (expires) for (const key of listed) present.set(key, true)
    }
    const conditions = (expected: Expectation[]): Conditions => {
      const absent = new Set(expires ? keysOf(expected.filter(({ value }) => !value)) : [])
      const expectRanges = ranges.map(({ own, bounds, others }) => {
        const keys = new Set([...own.keys.map(encodeKey), ...others.filter((key) => !absent.has(key))])
        return { gte: bounds.gte, lt: bounds.lt, keys: [...keys].sort(compareKeys) }
      })
      return { expect: expected, expectRanges }
    }
    if (!this.#mapping.has('decodeValue'))
      return conditions(expect.map(({ key, value }) => ({ key: encodeKey(key), value })))

    const keys = [...new Set([...keysOf(expect), ...present.keys()])]
    return this.#child.getMany(keys.map(encodeKey), options).then(async (stored) => {
      // Decoding may change its input, and the child must get the bytes as they are.
      const decoded = await mapSoon(keys, (key, at) =>
        this.#mapping.decodeValue(stored[at] && new Uint8Array(stored[at]), key, options),
      )
      const values = new Map(keys.map((key, at) => [key, bytesOf(decoded[at])]))
      checkExpectations(
        expect,
        expect.map(({ key }) => values.get(key)),
      )
      for (const [key, isThere] of present) if (isThere === !values.get(key)) throw new ConflictError(key)
      return conditions(keys.map((key, at) => ({ key: encodeKey(key), value: stored[at] })))
    })
  }

  async #list(bounds: Bounds, options: BatchOptions): Promise<string[]> {
    const keys: string[] = []
    for await (const chunk of this.#child.scan({ ...bounds, keysOnly: true, ordered: false }, options)) {
      checkEntriesRead(keys.length + chunk.length)
      for (const { key } of chunk) keys.push(key)
    }
    return keys
  }
}

/** A range that the batch expects, the child's bounds for it, and further keys that the child is thought to have there. */
interface Listing {
  own: ExpectedRange
  bounds: Bounds
  others: string[]
}

type Conditions = { expect: Expectation[]; expectRanges: ExpectedRange[] }

function isSame(a: Conditions, b: Conditions): boolean {
  const keysIn = ({ expect, expectRanges }: Conditions): string => JSON.stringify([keysOf(expect), expectRanges])
  return keysIn(a) === keysIn(b) && a.expect.every(({ value }, at) => sameValue(value, b.expect[at]?.value))
}
