import {
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type Entry,
  IOError,
  InvalidKeyError,
  type Operation,
  type Range,
  type ReadOptions,
  UnsupportedError,
} from '#core'
import {
  type Awaitable,
  NO_OPTIONS,
  abortable,
  asCall,
  checkOptions,
  checkRange,
  copyBytes,
  ignore,
  markHonoured,
  memberOf,
  normalizeBatchOptions,
  normalizeKey,
  normalizeKeys,
  normalizeOperations,
  quote,
} from '#core/internal'
import type { Ledger } from './ledger.js'
import { outside } from './listing.js'
import { JOURNAL_PREFIX, isOwnKey } from './record-keys.js'
import type { State } from './state.js'
import { type Commit, Writer } from './writer.js'

type Value = Uint8Array | undefined

const SMALL_BYTES = 4096

/**
 * A journal's calls. Order key by key is not enough here: a write must carry the watermark of the commit that was
 * called before it, whatever keys the two have. So all writes share one queue, and a read joins it only behind a write
 * of its own key.
 */
export class JournaledCalls {
  readonly #journal: Datastore
  readonly #gate: { readonly clear: boolean }
  readonly #ledger: Ledger
  readonly #writer: Writer

  constructor(journal: Datastore, ledger: Ledger) {
    this.#journal = journal
    this.#gate = memberOf(journal).gate
    this.#ledger = ledger
    this.#writer = new Writer(ledger)
  }

  async get(given: string, options: ReadOptions = NO_OPTIONS): Promise<Value> {
    const key = normalizeKey(given, this.#journal.traits.maxKeyBytes)
    return this.#read([key], options, (child) => (isOwnKey(key) ? hidden(undefined, options) : child.get(key, options)))
  }

  async has(given: string, options: ReadOptions = NO_OPTIONS): Promise<boolean> {
    const key = normalizeKey(given, this.#journal.traits.maxKeyBytes)
    return this.#read([key], options, (child) => (isOwnKey(key) ? hidden(false, options) : child.has(key, options)))
  }

  async getMany(given: readonly string[], options: ReadOptions = NO_OPTIONS): Promise<Value[]> {
    const keys = normalizeKeys(given, this.#journal.traits)
    const values = await this.#read(keys, options, (child) => child.getMany(keys, options))
    return values.map((value, index) => (isOwnKey(keys[index] as string) ? undefined : value))
  }

  /** @param scanChild - Scans the child through the journal's gate. */
  async *scan(
    range: Range,
    options: ReadOptions | undefined,
    scanChild: (range: Range) => AsyncIterable<Entry[]>,
  ): AsyncGenerator<Entry[], void> {
    checkRange(range)
    const live = options?.snapshot === undefined
    if (live && this.#ledger.torn) await this.inTurn(options, ignore)
    const parts = outside(range, JOURNAL_PREFIX)
    // A scan of nothing still has to open the store, or be refused by a closed one.
    if (parts.length === 0) parts.push({ gte: JOURNAL_PREFIX, lt: JOURNAL_PREFIX })
    if (range.reverse) parts.reverse()
    let { limit } = range
    for (const { gte, lt } of parts) {
      for await (const chunk of scanChild({ ...range, gte, lt, limit })) {
        if (live) this.checkNotTorn()
        if (limit !== undefined) limit -= chunk.length
        yield chunk
      }
      if (limit === 0) return
    }
  }

  async write(given: readonly Operation[], givenOptions: BatchOptions | undefined): Promise<void> {
    const { operations, options } = this.checkWrite(given, givenOptions)
    copyValues(operations)
    return this.#call(options, () => this.#writer.write(operations, options))
  }

  commit(given: readonly Operation[], commit: Commit, givenOptions: BatchOptions | undefined): Promise<State> {
    const { operations, options } = this.checkWrite(given, givenOptions)
    copyValues(operations)
    return this.#call(options, () => this.#writer.commit(operations, commit, options))
  }

  /** Runs `fn` as one call, after the writes that were called before it. */
  inTurn<T>(given: CallOptions | undefined, fn: (options: CallOptions) => Awaitable<T>): Promise<T> {
    const options = given === undefined ? NO_OPTIONS : given
    checkOptions(options)
    return this.#call(options, () =>
      this.#ledger.turn(options, () => {
        options.signal?.throwIfAborted()
        return fn(options)
      }),
    )
  }

  /** Normalizes a write, or throws what the journal refuses it with. */
  checkWrite(
    given: readonly Operation[],
    givenOptions: BatchOptions | undefined,
  ): { operations: Operation[]; options: BatchOptions } {
    const { traits } = this.#journal
    const operations = normalizeOperations(given, traits)
    const options = normalizeBatchOptions(givenOptions, traits)
    const own = operations.find(({ key }) => isOwnKey(key)) ?? options.expect?.find(({ key }) => isOwnKey(key))
    if (own) throw new InvalidKeyError(`Key ${quote(own.key)} is reserved for the journal's records.`)
    if (options.ttlMs !== undefined) {
      throw new UnsupportedError(
        'ttlMs reached the journal, which cannot expire keys. Put an ExpiringDatastore above it.',
      )
    }
    return { operations, options }
  }

  checkNotTorn(): void {
    if (!this.#ledger.torn) return
    throw new IOError('A rollback of the journal failed part of the way. Its next call will try to finish it.', {
      transient: true,
    })
  }

  /** An aborted call rejects at once, but `close` and jobs wait until its work is done. */
  #call<T>(options: CallOptions, run: () => Promise<T>): Promise<T> {
    return abortable(asCall(this.#journal, options, run), options.signal)
  }

  #read<T>(keys: readonly string[], options: ReadOptions, read: (child: Datastore) => Awaitable<T>): Awaitable<T> {
    checkOptions(options)
    const ledger = this.#ledger
    const mustWait = (): boolean =>
      options.snapshot === undefined && (ledger.torn || keys.some((key) => this.#writer.isWriting(key)))
    // Once the child has the read, it keeps later writes behind it.
    if (this.#gate.clear && !mustWait()) return read(ledger.child)
    return this.#call(options, async () => {
      if (!mustWait()) return read(ledger.child)
      const { result } = await ledger.turn(options, () => ({ result: read(ledger.child) }))
      return result
    })
  }
}

/** Lets the caller reuse its buffers. Small values share one, since allocating each costs more than storing it. */
function copyValues(operations: Operation[]): void {
  const puts = operations.filter((operation) => operation.type === 'put')
  const shared = new Uint8Array(
    puts.reduce((sum, { value }) => sum + (value.length > SMALL_BYTES ? 0 : value.length), 0),
  )
  let offset = 0
  for (const put of puts) {
    if (put.value.length > SMALL_BYTES) {
      put.value = copyBytes(put.value)
    } else {
      shared.set(put.value, offset)
      put.value = shared.subarray(offset, (offset += put.value.length))
    }
  }
}

function hidden<T>(answer: T, options: ReadOptions): T {
  markHonoured(options)
  return answer
}
