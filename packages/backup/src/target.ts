import { type CallOptions, type Datastore, InvalidKeyError, type Operation, UnsupportedError } from '#core'
import { TaskQueue, allFinished, declarationsOf, preflight, quote, routesOf, takesTtl, writtenAt } from '#kit'
import type { Item } from './items.js'

/** Operations that share a `ttlMs`. */
type Groups = Map<number | undefined, Operation[]>

const CONCURRENT_BATCHES = 64

/** Puts a backup's entries into a store, each with its deadline. */
export class Target {
  readonly #store: Datastore
  readonly #ignoreDeadlines: boolean
  readonly #reserved: ReadonlySet<string>
  readonly #hasExpiry: boolean

  /** @param reserved - Keys that must not be written. */
  constructor(store: Datastore, reserved: ReadonlySet<string>, ignoreDeadlines: boolean) {
    this.#store = store
    this.#reserved = reserved
    this.#ignoreDeadlines = ignoreDeadlines
    this.#hasExpiry = routesOf(store).some((route) => declarationsOf(route.store).expires)
  }

  /** Throws what writing these entries would be refused with, and writes nothing. */
  check(entries: readonly Item[]): void {
    for (const [ttlMs, operations] of this.#group(entries)) preflight(this.#store, operations, { ttlMs })
  }

  async write(entries: readonly Item[], options: CallOptions): Promise<void> {
    const queue = new TaskQueue(CONCURRENT_BATCHES)
    const start = Date.now()
    const batches = Array.from(this.#group(entries, start), ([ttlMs, operations]) =>
      queue.run(() => {
        // Time spent waiting for a turn must not lengthen a key's life.
        const now = Date.now()
        const left = ttlMs === undefined ? {} : { ttlMs: Math.max(0, ttlMs - (now - start)), [writtenAt]: now }
        return this.#store.batch(operations, { ...options, ...left })
      }),
    )
    await allFinished(batches)
  }

  #group(entries: readonly Item[], now = Date.now()): Groups {
    const groups: Groups = new Map()
    for (const { key, value, deadline = Infinity } of entries) {
      if (deadline <= now) continue
      if (this.#reserved.has(key)) {
        throw new InvalidKeyError(`${quote(key)} is where the target keeps the marker of a restore.`)
      }
      // A key that had no deadline gets `Infinity`, or the target's default would give it one.
      const ttlMs = this.#hasExpiry && takesTtl(this.#store, key) ? deadline - now : undefined
      if (ttlMs === undefined && deadline !== Infinity && !this.#ignoreDeadlines) {
        throw new UnsupportedError(
          `${quote(key)} has a deadline, and the target cannot expire it. Restore through an ExpiringDatastore, ` +
            'or pass ignoreDeadlines (--ignore-deadlines) to keep such keys for ever.',
        )
      }
      const group = groups.get(ttlMs) ?? []
      groups.set(ttlMs, group)
      group.push({ type: 'put', key, value })
    }
    return groups
  }
}
