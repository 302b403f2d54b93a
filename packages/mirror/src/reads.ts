import { CorruptError, type Datastore, type Entry, type Range, type ReadOptions, compareKeys } from '#core'
import {
  type Bounds,
  capturedBy,
  contains,
  getEntries,
  markHonoured,
  messageOf,
  quote,
  rangeAfter,
  stackOf,
} from '#kit'
import { differences } from './differences.js'
import { overlap } from './examination.js'
import { type Side, isFault } from './side.js'
import type { Sides } from './sides.js'

type Value = Uint8Array | undefined

/** A side that reads may use, and what it vouched for when they began. */
interface Source {
  side: Side
  sure: boolean
  doubts: readonly Bounds[]
  lost: ReadonlySet<string>
  trusts(key: string): boolean
}

/**
 * The current sides. For a snapshot, `frozen` copies their doubts and lost keys, since a later repair does not mend the
 * data that the snapshot sees.
 */
export function sourcesOf(sides: Sides, frozen: boolean): Source[] {
  return sides.current.map((side) => {
    const known = frozen ? { doubts: [...side.doubts], lost: new Set(side.lost) } : side
    return { side, sure: side.sure, doubts: known.doubts, lost: known.lost, trusts: side.trusts.bind(known) }
  })
}

/** Reads from one side, always the same until it fails, and then from the next. */
export class Reads {
  readonly #mirror: Datastore
  readonly #sides: Sides

  constructor(mirror: Datastore, sides: Sides) {
    this.#mirror = mirror
    this.#sides = sides
  }

  get(key: string, options: ReadOptions): Promise<Value> {
    return this.#readKey(key, options, undefined, (store) => store.get(key, options))
  }

  has(key: string, options: ReadOptions): Promise<boolean> {
    return this.#readKey(key, options, false, (store) => store.has(key, options))
  }

  getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    return this.#readKeys(keys, options, (store, some) => store.getMany(some, options))
  }

  getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    return this.#readKeys(keys, options, (store, some) => getEntries(store, some, options))
  }

  async #readKeys<T>(
    keys: readonly string[],
    options: ReadOptions,
    read: (store: Datastore, keys: readonly string[]) => Promise<(T | undefined)[]>,
  ): Promise<(T | undefined)[]> {
    const source = this.#sources(options).find(({ sure }) => sure)
    if (source) {
      try {
        const values = await read(source.side.store, keys)
        return values.map((value, index) => (this.#sides.isRecordKey(keys[index] as string) ? undefined : value))
      } catch (error) {
        this.#note(source.side, error, options)
      }
    }
    // Each side may be damaged at another key.
    const values: (T | undefined)[] = []
    for (const key of keys)
      values.push(...(await this.#readKey(key, options, [undefined], (store) => read(store, [key]))))
    return values
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    // Always in order: only then can another side take over half way.
    let rest: Range = { ...range, ordered: true }
    // Two of the entries may be the mirror's own records, which are filtered out.
    if (range.limit) rest.limit = range.limit + 2
    const source = this.#sources(options).find(({ sure }) => sure)
    if (source) {
      const { side } = source
      try {
        let left = false
        for await (const chunk of side.store.scan(rest, options)) {
          left = options.snapshot === undefined && !(side.state === 'current' && side.sure)
          if (left) break
          const last = chunk.at(-1)
          if (last) rest = rangeAfter(rest, last.key)
          yield chunk.filter(({ key }) => !this.#sides.isRecordKey(key))
        }
        if (!left) return
      } catch (error) {
        this.#note(side, error, options)
      }
    }
    const doubts = this.#sources(options).flatMap((each) => each.doubts)
    for (const part of splitAt(doubts, { ...rest, limit: undefined })) yield* this.#scanKeyByKey(part, options)
  }

  /** Lists the keys of all sides, and reads each from a side that has a good copy. */
  async *#scanKeyByKey(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const sources = this.#sources(options)
    const sides = sources.map(({ side }) => side)
    const sure = sources.filter(({ doubts, lost }) => lost.size === 0 && !overlap(doubts, [range]))
    for (let rest = range, again = true; again;) {
      const start = rest
      again = false
      for await (const { keys, failed } of differences(this.#sides, sides, options, { ...start, keysOnly: true })) {
        for (const [side, error] of failed) this.#note(side, error, options)
        const [error] = failed.values()
        again = error !== undefined && sure.every(({ side }) => failed.has(side))
        // What only an unsure side lists may have gaps.
        if (error && again && sure.length < sources.length) throw error
        yield* this.#entriesOf(keys, range.keysOnly === true, options)
        const last = keys.at(-1)
        if (last !== undefined) rest = rangeAfter(rest, last)
        // Every listing broke off. If one got further, the others may be past their damage by now.
        if (error && again && rest === start) throw error
      }
    }
  }

  async *#entriesOf(keys: string[], keysOnly: boolean, options: ReadOptions): AsyncGenerator<Entry[], void> {
    for (const key of keys) {
      const isBare = keysOnly && !stackOf(this.#mirror).expires
      const [entry] = isBare
        ? [(await this.has(key, options)) && { key, value: new Uint8Array(0) }]
        : await this.getEntries([key], options)
      if (entry) yield [entry]
    }
  }

  async #readKey<T>(key: string, options: ReadOptions, absent: T, read: (store: Datastore) => Promise<T>): Promise<T> {
    if (this.#sides.isRecordKey(key)) {
      markHonoured(options)
      return absent
    }
    let first: Error | undefined
    for (const source of this.#sources(options)) {
      if (!source.sure && !source.trusts(key)) continue
      try {
        return await read(source.side.store)
      } catch (error) {
        this.#note(source.side, error, options)
        first ??= error as Error
      }
    }
    throw (
      first ?? new CorruptError(`No side of the mirror has a good copy of ${quote(key)}. Put it again, or delete it.`)
    )
  }

  /** The sides to read, in order. Those that have failed a read come last, since they may give wrong answers too. */
  #sources(options: ReadOptions): Source[] {
    const frozen = options.snapshot === undefined ? undefined : (capturedBy(this.#mirror, options) as Source[])
    // Another process may have left a side behind before the snapshot was taken, and this one have learnt of it since.
    const sources =
      frozen?.filter(({ side }) => this.#sides.lock.isHeld || side.state === 'current') ?? sourcesOf(this.#sides, false)
    return sources.sort((a, b) => Number(a.side.damage !== undefined) - Number(b.side.damage !== undefined))
  }

  /**
   * Marks the side as damaged. If the error is not the side's fault, another side would give it too, so it is thrown.
   */
  #note(side: Side, error: unknown, options: ReadOptions): void {
    if (!isFault(error, options)) throw error
    // A snapshot that has ended fails on every side.
    if (options.snapshot !== undefined) capturedBy(this.#mirror, options)
    side.damage ??= `It failed a read. ${messageOf(error)}`
    this.#sides.tell()
  }
}

/** The range in parts, in its order, so that each lies wholly inside or outside each of the doubts. */
function splitAt(doubts: readonly Bounds[], range: Range): Range[] {
  const ends = new Set(doubts.flatMap(({ gte, lt }) => [gte ?? [], lt ?? []].flat()))
  const cuts = [...ends].filter((end) => contains(range, end)).sort(compareKeys)
  const parts = [range.gte, ...cuts].map((gte, at): Range => ({ ...range, gte, lt: cuts[at] ?? range.lt }))
  return range.reverse ? parts.reverse() : parts
}
