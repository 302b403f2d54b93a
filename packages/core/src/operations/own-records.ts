import type { Awaitable } from '../async/promises.js'
import { asWrite, drive } from '../base/drive.js'
import { getEntries } from '../base/get-entries.js'
import type { WrappingDatastore } from '../base/wrapping-datastore.js'
import type { BatchOptions, Entry, ReadOptions } from '../contract/datastore.js'
import { UnsupportedError } from '../contract/errors.js'
import { RECORDS_PREFIX, normalizeKey } from '../contract/keys.js'
import { entryOf, upToDate } from '../contract/writes.js'
import { withDeadlines } from '../runtime/stack/deadlines.js'
import { declare } from '../runtime/stack/declare.js'
import { retryConflicts } from './transactions/retry-conflicts.js'

/** One write, as the wrapper that keeps records of it sees it. Records go by their names, such as `total`. */
export interface RecordUpdate {
  /** What becomes of each key. The records of wrappers above are left out. */
  changes: { before: Entry | undefined; after: Entry | undefined }[]
  /** With `replays`, the write must not be refused for a rule of the wrapper's own. */
  options: BatchOptions
  /** The record as it was before this write. */
  get(name: string): Promise<Uint8Array | undefined>
  /** `undefined` deletes the record. */
  set(name: string, value: Uint8Array | undefined): void
}

/**
 * Records that a wrapper keeps of its data, such as a counter. They are hidden from its callers, never expire, change in
 * the same batch as the data, also beside other processes, and follow rollbacks and restores.
 */
export class OwnRecords {
  readonly #wrapper: WrappingDatastore
  readonly #prefix: string

  /**
   * For the wrapper's constructor. It is that wrapper's driver.
   *
   * @param name - The records lie beneath `/.cairnstore/<name>`.
   * @param update - Called before each write, and again if another process came between. It may throw to refuse the write.
   */
  constructor(wrapper: WrappingDatastore, name: string, update: (write: RecordUpdate) => Awaitable<void>) {
    const { child } = wrapper
    if (!child.traits.atomicBatch) {
      throw new UnsupportedError(`Records need atomic batches, which the ${child.traits.type} store does not have.`)
    }
    this.#wrapper = wrapper
    this.#prefix = RECORDS_PREFIX + normalizeKey(name)
    declare(wrapper, { derivesRecords: name })
    drive(wrapper, {
      order: 'series',
      hides: this.#prefix,
      getEntries: (keys, options) => getEntries(child, keys, options),
      write: (operations, options) => this.#write(withDeadlines(child, operations, options), update),
    })
  }

  /** For the wrapper's own methods: the record once the writes that were called before have finished. */
  get(name: string, options: ReadOptions = {}): Promise<Uint8Array | undefined> {
    return asWrite(this.#wrapper, [], options, () =>
      this.#wrapper.child.get(this.#prefix + normalizeKey(name), upToDate(options)),
    )
  }

  #write(
    { operations, options }: ReturnType<typeof withDeadlines>,
    update: (write: RecordUpdate) => Awaitable<void>,
  ): Promise<void> {
    const { child } = this.#wrapper
    const last = new Map(
      operations.filter(({ key }) => !key.includes(`${RECORDS_PREFIX}/`)).map((each) => [each.key, each]),
    )
    return retryConflicts(options, async (readSet) => {
      const read = async (keys: string[]): Promise<(Entry | undefined)[]> => {
        const found = await getEntries(child, keys, upToDate(options))
        keys.forEach((key, at) => readSet.has(key) || readSet.set(key, found[at] && new Uint8Array(found[at].value)))
        return found
      }
      const before = await read([...last.keys()])
      const changes = [...last.values()].map((each, at) => ({
        before: before[at],
        after: each.type === 'put' ? entryOf(each.key, each.value, each.expiresAt) : undefined,
      }))
      const all = [...operations]
      const keyOf = (name: string): string => this.#prefix + normalizeKey(name)
      const get: RecordUpdate['get'] = async (name) => (await read([keyOf(name)]))[0]?.value
      const set: RecordUpdate['set'] = (name, value) =>
        void all.push(value ? { type: 'put', key: keyOf(name), value } : { type: 'delete', key: keyOf(name) })
      if (changes.length > 0) await update({ changes, options, get, set })
      // The caller's come first, since a journal reserves the first key.
      const expect = [...(options.expect ?? []), ...Array.from(readSet, ([key, value]) => ({ key, value }))]
      await child.batch(all, { ...options, expect })
    })
  }
}
