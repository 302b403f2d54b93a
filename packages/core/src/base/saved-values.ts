import { concatUint8Arrays } from 'uint8array-extras'
import { breathe } from '../async/pace.js'
import { type Awaitable, allFinished, ignore } from '../async/promises.js'
import { DEFAULT_LIMITS, type Limits } from '../contract/arguments.js'
import type { Datastore, Entry, Range } from '../contract/datastore.js'
import { ClosedError, LimitError } from '../contract/errors.js'
import type { SnapshotState } from '../contract/snapshot-state.js'
import { compareKeys, utf8Length } from '../contract/keys.js'
import { quote } from '../contract/messages.js'
import { addPrefix, contains, rangeAfter, successor } from '../contract/ranges.js'

type Value = Uint8Array | undefined

/** Roughly what the map, the index and the buffer take for one entry, beyond its bytes. */
const ENTRY_OVERHEAD = 200
const PAGE_KEYS = 256
/** Enough to hide a server's latency, and few enough that large values do not add up. */
const CONCURRENT_SAVES = 8
const CHUNK_BYTES = 1024 * 1024
/** What any spill store should take, though wrappers in it add to each value. */
const LIMITS_OF_WRAPPED = { ...DEFAULT_LIMITS, maxValueBytes: DEFAULT_LIMITS.maxValueBytes - 1024 }
/** The first byte of a spilled value. */
const ABSENT = 0
const PRESENT = 1

/**
 * A snapshot of a back end that has none of its own: the values that keys had before their first change since.
 *
 * A value is saved before the write that replaces it starts. So a scan that reads the back end first and the saved
 * values second finds every change that it may have seen.
 */
export class SavedValues {
  readonly #state: SnapshotState
  readonly #values = new Map<string, Value>()
  /** The keys of `#values`, in order. */
  #keys: string[] = []
  readonly #spillPrefix = `/${crypto.randomUUID()}`
  /** Set once something has gone there. */
  #spill: Datastore | undefined
  readonly #spilling = new Set<Promise<void>>()

  constructor(state: SnapshotState) {
    this.#state = state
  }

  /** Saves the keys that are about to change. If that fails, so does the snapshot; the write never does. */
  async save(keys: readonly string[], read: (key: string) => Awaitable<Value>): Promise<void> {
    try {
      const unsaved = [...new Set(keys)].filter((key) => !this.#values.has(key))
      for (let at = 0; at < unsaved.length && !this.#state.ended; at += CONCURRENT_SAVES) {
        const saves = unsaved.slice(at, at + CONCURRENT_SAVES).map(async (key) => {
          if (!(await this.#spill?.has(this.#spillPrefix + key))) await this.#keep(key, await read(key))
        })
        await allFinished(saves)
        await breathe()
      }
    } catch (error) {
      this.#state.end(error).catch(ignore)
    }
  }

  /** The caller keeps writes off these keys meanwhile. */
  async getMany(keys: readonly string[], read: (keys: string[]) => Awaitable<Value[]>): Promise<Value[]> {
    const saved = new Map<string, Value>()
    for (const key of keys) {
      const found = await this.#find(key)
      if (found) saved.set(key, found.value)
    }
    const live = (await read(keys.filter((key) => !saved.has(key)))).values()
    this.#state.check()
    return keys.map((key) => (saved.has(key) ? saved.get(key) : live.next().value))
  }

  async *scan(range: Range, scanLive: (range: Range) => AsyncIterable<Entry[]>): AsyncGenerator<Entry[], void> {
    let rest: Range = { ...range, ordered: true, limit: undefined }
    for await (const listed of scanLive(rest)) {
      const chunk = listed.filter(({ key }) => contains(rest, key))
      const last = chunk.at(-1)?.key
      if (last === undefined) continue
      yield* this.#overlay(chunk, range.reverse ? { ...rest, gte: last } : { ...rest, lt: successor(last) })
      rest = rangeAfter(rest, last)
    }
    yield* this.#overlay([], rest)
  }

  async discard(): Promise<void> {
    this.#values.clear()
    this.#keys = []
    await Promise.allSettled(this.#spilling)
    const spill = this.#spill
    if (!spill) return
    try {
      for await (const chunk of spill.scan({ ...addPrefix({}, this.#spillPrefix), keysOnly: true })) {
        await spill.batch(chunk.map(({ key }) => ({ type: 'delete', key })))
      }
    } catch (error) {
      // Whoever closes the spill store first has no more use for it.
      if (!(error instanceof ClosedError)) throw error
    }
  }

  async #keep(key: string, value: Value): Promise<void> {
    const state = this.#state
    if (state.ended) return
    const bytes = ENTRY_OVERHEAD + 2 * key.length + (value?.length ?? 0)
    if (state.savedBytes + bytes > state.maxBytes) {
      if (!state.spill) {
        throw new LimitError(
          `More than ${state.maxBytes} bytes of old values changed while the snapshot was open. Raise maxBytes, or give it a spill store.`,
        )
      }
      const fits = ({ maxKeyBytes, maxValueBytes }: Limits): boolean =>
        utf8Length(this.#spillPrefix + key) <= maxKeyBytes && (value?.length ?? 0) < maxValueBytes
      if (fits(state.spill.traits)) return this.#putInSpill(state.spill, key, value)
      // Only the rare entry that is within a few bytes of any store's limits stays in memory.
      if (fits(LIMITS_OF_WRAPPED)) {
        throw new LimitError(`${quote(key)} or its old value is over the limits of the snapshot's spill store.`)
      }
    }
    state.savedBytes += bytes
    // A slice of a larger buffer would keep all of that alive, uncounted.
    this.#values.set(key, value && value.length < value.buffer.byteLength ? new Uint8Array(value) : value)
    this.#keys.splice(this.#indexOf(key), 0, key)
  }

  async #putInSpill(spill: Datastore, key: string, value: Value): Promise<void> {
    this.#spill = spill
    const record = value ? concatUint8Arrays([Uint8Array.of(PRESENT), value]) : Uint8Array.of(ABSENT)
    const written = spill.put(this.#spillPrefix + key, record, { allowsRecords: true })
    this.#spilling.add(written)
    await written.finally(() => this.#spilling.delete(written))
  }

  async #find(key: string): Promise<{ value: Value } | undefined> {
    if (this.#values.has(key)) {
      const value = this.#values.get(key)
      return { value: value && new Uint8Array(value) }
    }
    const record = await this.#spill?.get(this.#spillPrefix + key)
    return record && { value: record[0] === PRESENT ? record.subarray(1) : undefined }
  }

  /** The range as it was, given all that is in it now, in scan order. */
  async *#overlay(live: Entry[], range: Range): AsyncGenerator<Entry[], void> {
    const direction = range.reverse ? -1 : 1
    let next = 0
    let chunk: Entry[] = []
    let bytes = 0
    for await (const key of this.#savedKeys(range)) {
      for (let entry = live[next]; entry && direction * compareKeys(entry.key, key) <= 0; entry = live[++next]) {
        if (entry.key !== key) chunk.push(entry)
      }
      const value = (await this.#find(key))?.value
      if (value) chunk.push({ key, value })
      bytes += ENTRY_OVERHEAD + (value?.length ?? 0)
      if (bytes < CHUNK_BYTES) continue
      this.#state.check()
      yield chunk
      chunk = []
      bytes = 0
    }
    this.#state.check()
    yield chunk.concat(live.slice(next))
  }

  async *#savedKeys(range: Range): AsyncGenerator<string, void> {
    const { reverse } = range
    for (let rest = range; ;) {
      const from = this.#indexOf(rest.gte ?? '')
      const to = rest.lt === undefined ? this.#keys.length : this.#indexOf(rest.lt)
      const keys = reverse
        ? this.#keys.slice(Math.max(from, to - PAGE_KEYS), to)
        : this.#keys.slice(from, Math.min(to, from + PAGE_KEYS))
      const spilled = this.#spill?.queryKeys({ ...addPrefix(rest, this.#spillPrefix), reverse, limit: PAGE_KEYS })
      for (const key of (await spilled?.toArray()) ?? []) keys.push(key.slice(this.#spillPrefix.length))
      const page = keys.sort((a, b) => (reverse ? compareKeys(b, a) : compareKeys(a, b))).slice(0, PAGE_KEYS)
      yield* page
      const last = page[PAGE_KEYS - 1]
      if (last === undefined) return
      rest = rangeAfter(rest, last)
    }
  }

  /** Where the first saved key that is not less than `key` stands. */
  #indexOf(key: string): number {
    let low = 0
    let high = this.#keys.length
    while (low < high) {
      const middle = (low + high) >>> 1
      if (compareKeys(this.#keys[middle] as string, key) < 0) low = middle + 1
      else high = middle
    }
    return low
  }
}
