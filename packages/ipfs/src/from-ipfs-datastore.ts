import type { Datastore as InterfaceDatastore, Key } from 'interface-datastore'
import { NotFoundError } from 'interface-store'
import {
  type Awaitable,
  BaseDatastore,
  type Datastore,
  type Entry,
  InvalidArgumentError,
  InvalidKeyError,
  type Operation,
  type Range,
  type ReadOptions,
  type Traits,
  UnsupportedError,
  compareKeys,
} from '#core'
import {
  allFinished,
  boundsOfPrefix,
  breathe,
  checkObject,
  checkType,
  contains,
  declare,
  isWithinJob,
  quote,
  scanInOrder,
} from '#kit'
import { isOurKey, toIpfsKey } from './ipfs-keys.js'
import { isPrivate, makesPaths } from './known-stores.js'

/** What the app knows of an interface-datastore, which has no way to say so itself. */
export type IpfsDatastoreTraits = Partial<Omit<Traits, 'durable'>> & {
  /**
   * Whether other processes may write to it. If so, conditions, transactions and snapshots are refused. Default: true,
   * except for datastore-level in Node and datastore-core's memory store.
   */
  shared?: boolean | undefined
}

/**
 * Any interface-datastore as a back end. Opening and closing call its `open` and `close`, or else its `start` and
 * `stop`. That interface has no `sync`, so the store is not `durable`.
 *
 * @param traits - For datastore-level, say `{ atomicBatch: true }`.
 */
export function fromIpfsDatastore(other: InterfaceDatastore, traits: IpfsDatastoreTraits = {}): Datastore {
  checkObject('The datastore', other)
  checkObject('traits', traits)
  checkType('shared', traits.shared, 'boolean')
  const missing = METHODS.find((method) => typeof other[method] !== 'function')
  if (missing) throw new InvalidArgumentError(`The datastore is not an interface-datastore: it has no ${missing}.`)
  return new ForeignDatastore(other, traits)
}

const METHODS = ['get', 'has', 'put', 'putMany', 'delete', 'batch', 'query', 'queryKeys'] as const
const JOBS = ['check', 'scrub', 'gc']
const KEYS_PER_PASS = 100_000
const CHUNK_ENTRIES = 256
const CHUNK_BYTES = 1024 * 1024
const AMBIGUOUS_PATH = /\/\.{0,2}(\/|$)|\\/
const NO_VALUE = new Uint8Array(0)

type Foreign = InterfaceDatastore & Partial<Record<'open' | 'close' | 'start' | 'stop', () => Awaitable<void>>>

class ForeignDatastore extends BaseDatastore {
  readonly #other: Foreign
  readonly #makesPaths: boolean

  constructor(other: Foreign, { shared, ...traits }: IpfsDatastoreTraits) {
    super({ ...traits, type: traits.type ?? 'ipfs' })
    this.#other = other
    this.#makesPaths = makesPaths(other)
    if (shared !== undefined || !isPrivate(other)) declare(this, { shared: shared ?? true })
  }

  protected override async _open(): Promise<void> {
    await (this.#other.open ? this.#other.open() : this.#other.start?.())
  }

  protected override async _close(): Promise<void> {
    await (this.#other.close ? this.#other.close() : this.#other.stop?.())
  }

  protected async _get(key: string, options: ReadOptions): Promise<Uint8Array | undefined> {
    try {
      // Stores in memory hand out their own buffers.
      return new Uint8Array(await this.#other.get(this.#keyOf(key), abortOptions(options)))
    } catch (error) {
      const { name, code } = Object(error) as Partial<NotFoundError>
      if (name === NotFoundError.name || code === NotFoundError.code) return undefined
      throw error
    }
  }

  protected override async _has(key: string, options: ReadOptions): Promise<boolean> {
    return this.#other.has(this.#keyOf(key), abortOptions(options))
  }

  /** Passes no signal: those stores reject on an abort while the write goes on, so a later one could overtake it. */
  protected async _batch(operations: readonly Operation[]): Promise<void> {
    // datastore-core's batches do all puts before all deletes, so only each key's last operation goes in.
    const last = new Map(operations.map((operation) => [operation.key, operation]))
    const batch = this.#other.batch()
    for (const [key, operation] of last) {
      if (operation.type === 'put') batch.put(this.#keyOf(key), operation.value)
      else batch.delete(this.#keyOf(key))
    }
    await batch.commit()
  }

  protected _scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]> {
    if (range.ordered === false) return this.#list(range, options)
    return scanInOrder(
      range,
      (rest) => this.#list({ ...rest, keysOnly: true }, options),
      (keys) => allFinished(keys.map((key) => this._get(key, options))),
      KEYS_PER_PASS,
    )
  }

  #keyOf(key: string): Key {
    if (!this.#makesPaths || !AMBIGUOUS_PATH.test(key)) return toIpfsKey(key)
    throw new InvalidKeyError(
      `Key ${quote(key)} has a backslash, or a part that is empty, "." or "..". This datastore makes paths of its keys, ` +
        'and would take it for another. Change the key, or use another back end.',
    )
  }

  /** The range, in the other store's own order. */
  async *#list(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const prefix = folderOf(range)
    const query = prefix === undefined ? {} : { prefix }
    const passed = abortOptions(options)
    const listing = range.keysOnly ? this.#other.queryKeys(query, passed) : this.#other.query(query, passed)
    let chunk: Entry[] = []
    let seen = 0
    let bytes = 0
    for await (const item of listing) {
      const { key, value }: { key: Key; value: Uint8Array } = 'key' in item ? item : { key: item, value: NO_VALUE }
      const text = key.toString()
      if (!isOurKey(key, text)) {
        if (prefix === undefined && !JOBS.some((job) => isWithinJob(job, options))) throw otherKeyError(text)
      } else if (contains(range, text)) {
        chunk.push({ key: text, value: new Uint8Array(value) })
        bytes += value.length
      }
      if (++seen < CHUNK_ENTRIES && bytes < CHUNK_BYTES) continue
      yield chunk
      chunk = []
      seen = bytes = 0
      await breathe()
    }
    yield chunk
  }
}

/**
 * The longest path that the whole range lies beneath, with no `/` at its end. Other prefixes lose keys: datastore-level
 * leaves out those in which the prefix is followed by a character above U+00FE.
 */
function folderOf({ gte = '', lt }: Range): string | undefined {
  if (lt === undefined) return undefined
  for (let end = gte.lastIndexOf('/'); end > 0; end = gte.lastIndexOf('/', end - 1)) {
    const folder = gte.slice(0, end)
    if (!folder.endsWith('/') && compareKeys(lt, boundsOfPrefix(folder).lt) <= 0) return folder
  }
  return undefined
}

function otherKeyError(key: string): UnsupportedError {
  return new UnsupportedError(
    `The datastore holds the key ${quote(key)}, which ends with "/" or is not UTF-8, so it cannot be listed whole. ` +
      'Rename or delete that key through the datastore itself, or give a prefix.',
  )
}

function abortOptions({ signal }: ReadOptions): { signal?: AbortSignal } {
  return signal ? { signal } : {}
}
