import type { TimedEntry } from '#backup/internal'
import { type BatchOptions, type CallOptions, type Datastore, type Operation, UnsupportedError } from '#core'
import { allowsRecords, quote, writtenAt } from '#kit'
import { asPut } from './batches.js'
import { checkPut } from './check-put.js'
import { checkWrite, hasExpiry } from './joined.js'

type Batch = [operations: Operation[], options: BatchOptions]

/** The source may hold keys that an app may not put, such as the records of a wrapper above a namespace. */
const COPYING = { [allowsRecords]: true } as BatchOptions

/** Puts entries into a store, each with its own deadline or none, whatever the store's default. */
export class CopyTarget {
  readonly store: Datastore
  readonly #ignoreDeadlines: boolean
  readonly #hasExpiry: boolean

  constructor(store: Datastore, ignoreDeadlines: boolean) {
    this.store = store
    this.#ignoreDeadlines = ignoreDeadlines
    this.#hasExpiry = hasExpiry(store)
  }

  /** Rejects with what a put of this key would be refused with. Its value is read only if the store minds what that is. */
  checkKey(key: string, read: () => Promise<Uint8Array | undefined>): Promise<void> {
    return checkPut(this.store, key, read, COPYING)
  }

  /** Rejects with what writing these entries would be refused with, and writes nothing. */
  async check(entries: readonly TimedEntry[]): Promise<void> {
    for (const [operations, options] of await this.#batchesOf(entries))
      await checkWrite(this.store, operations, options)
  }

  async write(entries: readonly TimedEntry[], given: CallOptions): Promise<void> {
    for (const [operations, options] of await this.#batchesOf(entries)) {
      await this.store.batch(operations, { ...given, ...options })
    }
  }

  async #batchesOf(entries: readonly TimedEntry[]): Promise<Batch[]> {
    const mayExpire = await this.#whichTakeTtl(entries)
    const now = Date.now()
    const timed: Batch = [[], { ...COPYING, ttlMs: Infinity, [writtenAt]: now } as BatchOptions]
    const plain: Batch = [[], COPYING]
    for (const [index, entry] of entries.entries()) {
      const { key, value, deadline } = entry
      if (mayExpire[index]) {
        timed[0].push({
          type: 'put',
          key,
          value,
          ttlMs: deadline === undefined ? undefined : Math.max(0, deadline - now),
        })
      } else if (deadline === undefined || this.#ignoreDeadlines) plain[0].push(asPut(entry))
      else {
        throw new UnsupportedError(
          `${quote(key)} has a deadline, and the target cannot expire it. Copy to a stack with an "expiring" wrapper, ` +
            'or pass --ignore-deadlines to keep such keys for ever.',
        )
      }
    }
    return [timed, plain].filter(([operations]) => operations.length > 0)
  }

  /** Under a mount, only some keys may. */
  async #whichTakeTtl(entries: readonly TimedEntry[]): Promise<boolean[]> {
    if (!this.#hasExpiry) return []
    if (await this.#takeTtl(entries)) return entries.map(() => true)
    return Promise.all(entries.map((entry) => this.#takeTtl([entry])))
  }

  async #takeTtl(entries: readonly TimedEntry[]): Promise<boolean> {
    try {
      const deletes = entries.map(({ key }) => ({ type: 'delete', key }) as const)
      await checkWrite(this.store, deletes, { ttlMs: Infinity })
      return true
    } catch (error) {
      if (error instanceof UnsupportedError) return false
      throw error
    }
  }
}
