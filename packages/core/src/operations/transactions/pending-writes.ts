import { DEFAULT_LIMITS, checkValue } from '../../contract/arguments.js'
import type { CallOptions, Datastore, Expectation, Operation } from '../../contract/datastore.js'
import { InvalidArgumentError } from '../../contract/errors.js'
import { normalizeKey } from '../../contract/keys.js'

/** Reads and writes that take effect together, or not at all. It reads its own writes. */
export interface Transaction<T = Uint8Array> {
  get(key: string): Promise<T | undefined>
  /** Nothing reaches the store before the end, so there is nothing to await. */
  put(key: string, value: T): void
  delete(key: string): void
}

/** Collects the reads and writes of one `tx`, for whoever commits it. */
export class PendingWrites {
  /** What the app's function is given. */
  readonly tx: Transaction = {
    get: (key) => this.#get(key),
    put: (key, value) => {
      const normal = this.#use(key)
      this.#writes.set(normal, new Uint8Array(checkValue(normal, value, DEFAULT_LIMITS)))
    },
    delete: (key) => {
      this.#writes.set(this.#use(key), undefined)
    },
  }

  readonly #store: Pick<Datastore, 'get'>
  readonly #options: CallOptions | undefined
  /** Each key is read once, so that it does not change under the function. */
  readonly #reads = new Map<string, Promise<Uint8Array | undefined>>()
  readonly #writes = new Map<string, Uint8Array | undefined>()
  #ended = false

  constructor(store: Pick<Datastore, 'get'>, options?: CallOptions) {
    this.#store = store
    this.#options = options
  }

  /** From now on, any use of `tx` is refused. */
  end(): void {
    this.#ended = true
  }

  /** The last write of each key. */
  operations(): Operation[] {
    return Array.from(this.#writes, ([key, value]) => (value ? { type: 'put', key, value } : { type: 'delete', key }))
  }

  /** What was read from the store. A read that failed told the function nothing, and is left out. */
  async expectations(): Promise<Expectation[]> {
    const reads = await Promise.allSettled(Array.from(this.#reads, async ([key, read]) => ({ key, value: await read })))
    return reads.flatMap((read) => (read.status === 'fulfilled' ? [read.value] : []))
  }

  async #get(given: string): Promise<Uint8Array | undefined> {
    const key = this.#use(given)
    const value = this.#writes.has(key) ? this.#writes.get(key) : await this.#read(key)
    return value && new Uint8Array(value)
  }

  #read(key: string): Promise<Uint8Array | undefined> {
    const read = this.#reads.get(key) ?? this.#store.get(key, this.#options)
    this.#reads.set(key, read)
    return read
  }

  #use(key: string): string {
    if (this.#ended)
      throw new InvalidArgumentError('This tx has ended. Await all work on it before its function returns.')
    return normalizeKey(key)
  }
}
