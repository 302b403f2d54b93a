import {
  type CallOptions,
  type Datastore,
  type Entry,
  type FullTransaction,
  InvalidArgumentError,
  type Operation,
  type ReadOptions,
  type TypedDatastore,
  UnsupportedError,
} from '#core'
import { type TransactionInside, checkOptions, checkStore, decoderOf, getEntries, insideOf, quote } from '#kit'
import { readIndex } from './read-index.js'
import type { IndexRequest, IndexRun } from './run.js'

/** What a lookup or a total was given to read in: a store, a typed one, or a transaction. */
export class Source<T> {
  readonly inside: TransactionInside | undefined
  readonly decode: (entry: Entry) => Entry<T>
  readonly #store: Datastore
  readonly #options: ReadOptions

  constructor(
    given: Datastore | TypedDatastore<T> | FullTransaction<T>,
    { signal }: CallOptions,
    options: ReadOptions,
  ) {
    checkOptions(options)
    this.#options = signal === undefined ? options : { ...options, signal }
    checkOptions(this.#options)
    const inside = (this.inside = insideOf(given))
    const decode = decoderOf(given as TypedDatastore<T>)
    this.decode = (decode ?? inside?.decode ?? ((entry) => entry)) as Source<T>['decode']
    this.#store = decode ? (given as TypedDatastore<T>).store : (given as Datastore)
    if (!inside) checkStore('The store', this.#store)
  }

  /** @param own - The transaction's writes. */
  read(request: IndexRequest, own: readonly Operation[]): Promise<IndexRun> {
    this.#options.signal?.throwIfAborted()
    if (!this.inside) return runOf(this.#store, request, this.#options)
    const writes = own.map((each) =>
      each.type === 'put' && !request.isTotal ? { key: each.key, value: each.value } : { key: each.key },
    )
    // A repeat stops where the first read ended, so a watcher is not woken by writes beyond the part that it saw.
    let until: IndexRequest['until']
    return this.inside.ask(async (store, options) => {
      const run = await runOf(store, { ...request, until, writes }, options)
      until ??= run.next
      return run
    })
  }

  entries(keys: readonly string[], own: readonly Operation[]): Promise<(Entry | undefined)[]> {
    return this.inside?.entries(keys, own) ?? getEntries(this.#store, keys, this.#options)
  }
}

async function runOf(store: Datastore, request: IndexRequest, options: ReadOptions): Promise<IndexRun> {
  const run = await readIndex(store, request, options)
  if (Array.isArray(run)) {
    const others = run.length > 0 ? `Its indexes are ${run.map(quote).join(', ')}.` : 'It has none.'
    throw new InvalidArgumentError(`The store has no index ${quote(request.name)}. ${others}`)
  }
  if (!request.isTotal || run.stem !== undefined) return run
  throw new UnsupportedError(
    `A total of the index ${quote(request.name)} would count records that this store does not show, since a namespace or another ` +
      "wrapper maps their keys. Ask the store beneath that wrapper. For one tenant's total, make the tenant the first field.",
  )
}
