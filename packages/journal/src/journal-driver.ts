import {
  type Awaitable,
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type Entry,
  IOError,
  LockedError,
  type Operation,
  type Range,
  type ReadOptions,
} from '#core'
import { type Driver, type Limits, type WriteMethod, getEntries, lacksRoom, sameValue, upToDate } from '#kit'
import { type Ledger, rollingBackElsewhere } from './ledger.js'
import { HEAD_KEY, JOURNAL_PREFIX } from './record-keys.js'
import { decodeState } from './state.js'
import { recordWrite } from './writer.js'

type Value = Uint8Array | undefined

/**
 * A journal's calls. Order key by key is not enough here: a write must carry the watermark of the commit that was
 * called before it, whatever keys the two have. Plain writes that wait together share a batch and a record.
 */
export class JournalDriver implements Driver {
  readonly order = 'series'
  readonly hides = JOURNAL_PREFIX
  readonly limits: Limits
  readonly #ledger: Ledger
  readonly #child: Datastore
  /** Whether the last write changed the state. If it did, it was applied, even if it then failed. */
  #wasApplied = false
  /** The last head record that was seen to name no rollback. */
  #soundHead: Value

  constructor(ledger: Ledger) {
    this.#ledger = ledger
    this.#child = ledger.child
    this.limits = ledger.child.traits
  }

  get(key: string, options: ReadOptions): Awaitable<Value> {
    if (this.#ledger.mayLag) return this.getMany([key], options).then(([value]) => value)
    return this.#read(options, () => this.#child.get(key, options))
  }

  has(key: string, options: ReadOptions): Awaitable<boolean> {
    const found = this.#read(options, () => this.#child.has(key, options))
    return this.#ledger.mayLag ? found.then((has) => this.#getBesideWriter([], options).then(() => has)) : found
  }

  getMany(keys: readonly string[], options: ReadOptions): Promise<Value[]> {
    if (!this.#ledger.mayLag) return this.#read(options, () => this.#child.getMany(keys, options))
    return this.getEntries(keys, options).then((entries) => entries.map((entry) => entry?.value))
  }

  getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    return this.#read(options, () =>
      this.#ledger.mayLag ? this.#getBesideWriter(keys, options) : getEntries(this.#child, keys, options),
    )
  }

  async *scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const live = options.snapshot === undefined
    if (live && this.#ledger.torn) await this.#ledger.mend(options)
    for await (const chunk of this.#child.scan(range, options)) {
      if (live) this.#ledger.checkNotTorn()
      if (this.#ledger.mayLag) await this.#getBesideWriter([], options)
      yield chunk
    }
  }

  async write(
    operations: readonly Operation[],
    options: BatchOptions,
    _method: WriteMethod,
    isJoined = false,
  ): Promise<void> {
    const ledger = this.#ledger
    this.#wasApplied = false
    if (ledger.needsRecovery) await ledger.recover(options)
    const before = ledger.state
    try {
      await recordWrite(ledger, operations, options, isJoined)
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

  /**
   * Reads the head record along with the keys, to detect a rollback of several batches in another process. Such a
   * rollback cannot make this process's reads wait.
   */
  async #getBesideWriter(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    // A cache beneath may have kept the head record of a rollback that is over.
    for (const own of [options, upToDate(options)]) {
      const values = await getEntries(this.#child, [...keys, HEAD_KEY], own)
      const head = values.pop()?.value
      if (head && !sameValue(head, this.#soundHead) && decodeState(head).rollback) continue
      this.#soundHead = head
      return values
    }
    throw rollingBackElsewhere()
  }

  #read<T>(options: ReadOptions, read: () => Promise<T>): Promise<T> {
    return this.#ledger.torn && options.snapshot === undefined ? this.#ledger.mend(options).then(read) : read()
  }
}
