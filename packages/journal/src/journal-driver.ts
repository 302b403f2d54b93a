import {
  type Awaitable,
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type Entry,
  IOError,
  InvalidKeyError,
  LockedError,
  type Operation,
  type Range,
  type ReadOptions,
  UnsupportedError,
} from '#core'
import { type Driver, type Limits, hasOwnTtl, lacksRoom, markHonoured, preflight, quote } from '#kit'
import type { Ledger } from './ledger.js'
import { outside } from './listing.js'
import { JOURNAL_PREFIX, isOwnKey } from './record-keys.js'
import { recordWrite } from './writer.js'

type Value = Uint8Array | undefined

/**
 * A journal's calls. Order key by key is not enough here: a write must carry the watermark of the commit that was
 * called before it, whatever keys the two have. Plain writes that wait together share a batch and a record.
 */
export class JournalDriver implements Driver {
  readonly order = 'series'
  readonly limits: Limits
  readonly #ledger: Ledger
  readonly #child: Datastore
  /** The state moved on in the last write that failed, so that was applied. */
  #wasApplied = false

  constructor(ledger: Ledger) {
    this.#ledger = ledger
    this.#child = ledger.child
    this.limits = ledger.child.traits
  }

  get(key: string, options: ReadOptions): Awaitable<Value> {
    return isOwnKey(key) ? hidden(undefined, options) : this.#read(options, () => this.#child.get(key, options))
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    return isOwnKey(key) ? hidden(false, options) : this.#read(options, () => this.#child.has(key, options))
  }

  async getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    const values = await this.#read(options, () => this.#child.getMany(keys, options))
    return values.map((value, index) => (isOwnKey(keys[index] as string) ? undefined : value))
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const live = options.snapshot === undefined
    if (live && this.#ledger.torn) await this.#ledger.mend(options)
    const parts = outside(range, JOURNAL_PREFIX)
    if (parts.length === 0) markHonoured(options)
    for (const { gte, lt } of range.reverse ? parts.reverse() : parts) {
      for await (const chunk of this.#child.scan({ ...range, gte, lt }, options)) {
        if (live) this.#ledger.checkNotTorn()
        yield chunk
      }
    }
  }

  async write(operations: readonly Operation[], options: BatchOptions): Promise<void> {
    const ledger = this.#ledger
    this.#wasApplied = false
    checkWrite(operations, options)
    if (ledger.needsRecovery) await ledger.recover(options)
    const before = ledger.state
    try {
      await recordWrite(ledger, operations, options)
    } finally {
      this.#wasApplied = ledger.state !== before
    }
  }

  splitsOn(error: unknown): boolean {
    // A delete must not be refused for the puts that waited with it.
    if (lacksRoom(error) && error.unapplied) return true
    return !(error instanceof IOError || error instanceof LockedError || this.#wasApplied)
  }

  async sync(options: CallOptions): Promise<void> {
    await this.#ledger.recover(options)
    await this.#child.sync(options)
  }

  preflight(operations: readonly Operation[], options: BatchOptions): void {
    checkWrite(operations, options)
    preflight(this.#child, operations, options)
  }

  #read<T>(options: ReadOptions, read: () => Promise<T>): Promise<T> {
    return this.#ledger.torn && options.snapshot === undefined ? this.#ledger.mend(options).then(read) : read()
  }
}

/** Throws what the journal itself refuses a write with. */
export function checkWrite(operations: readonly Operation[], options: BatchOptions): void {
  const own = operations.find(({ key }) => isOwnKey(key)) ?? options.expect?.find(({ key }) => isOwnKey(key))
  if (own) throw new InvalidKeyError(`Key ${quote(own.key)} is reserved for the journal's records.`)
  if (options.ttlMs !== undefined || operations.some(hasOwnTtl)) {
    throw new UnsupportedError(
      'ttlMs reached the journal, which cannot expire keys. Put an ExpiringDatastore above it.',
    )
  }
}

function hidden<T>(answer: T, options: ReadOptions): T {
  markHonoured(options)
  return answer
}
