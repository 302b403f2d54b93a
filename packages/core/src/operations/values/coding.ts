import { checkObject, checkType } from '../../contract/arguments.js'
import type { Entry, Query, Results } from '../../contract/datastore.js'
import { CorruptError, InvalidArgumentError } from '../../contract/errors.js'
import { normalizeKey } from '../../contract/keys.js'
import { messageOf, quote } from '../../contract/messages.js'
import { entryOf } from '../../contract/writes.js'
import { insides } from '../transactions/inside.js'
import type { FullTransaction } from '../transactions/transaction-types.js'
import type { Codec } from './codecs.js'

/** A codec whose errors name the key. */
export class Coding<T> {
  readonly #codec: Codec<T>

  constructor(codec: Codec<T>) {
    this.#codec = codec
  }

  encode(given: string, value: T): Uint8Array {
    const key = normalizeKey(given)
    try {
      // It could not be told from an absent key.
      if (value === undefined) throw new TypeError('it is undefined. To remove a key, delete it')
      return this.#codec.encode(value)
    } catch (error) {
      throw new InvalidArgumentError(`Cannot write the value of ${quote(key)}: ${messageOf(error)}`, {
        cause: error,
        key,
      })
    }
  }

  decodeFound(key: string, bytes: Uint8Array | undefined): T | undefined {
    return bytes && this.decodeEntry({ key, value: bytes }).value
  }

  decodeAll(keys: readonly string[], found: readonly (Uint8Array | undefined)[]): (T | undefined)[] {
    return found.map((bytes, index) => this.decodeFound(keys[index] as string, bytes))
  }

  decodeEntry({ key, value, expiresAt }: Entry): Entry<T> {
    try {
      return entryOf(key, this.#codec.decode(value), expiresAt)
    } catch (error) {
      throw new CorruptError(`Cannot read the value of ${quote(key)}: ${messageOf(error)}`, { cause: error, key })
    }
  }

  onBytes(query: Query<T>): Query {
    checkObject('query', query)
    const { filter } = query
    checkType('filter', filter, 'function')
    return { ...query, filter: filter && ((entry) => filter(this.decodeEntry(entry))) }
  }
}

/** A transaction on bytes, seen through a codec. */
export function typedTransaction<T>(tx: FullTransaction, codec: Codec<T>): FullTransaction<T> {
  const coding = new Coding(codec)
  const decoded = (entries: Results<Entry>): Results<Entry<T>> => ({
    async *[Symbol.asyncIterator]() {
      for await (const entry of entries) yield coding.decodeEntry(entry)
    },
    toArray: async () => (await entries.toArray()).map((entry) => coding.decodeEntry(entry)),
  })
  const typed: FullTransaction<T> = {
    get: async (key) => coding.decodeFound(key, await tx.get(key)),
    getMany: async (keys) => coding.decodeAll(keys, await tx.getMany(keys)),
    query: (query = {}) => decoded(tx.query(coding.onBytes(query))),
    queryKeys: (query = {}) => tx.queryKeys(coding.onBytes(query)),
    put: (key, value, options) => tx.put(key, coding.encode(key, value), options),
    delete: (key) => tx.delete(key),
    as: (other, format) => tx.as(other, format),
  }
  const inside = insides.get(tx)
  if (inside) insides.set(typed, { ...inside, decode: (entry) => coding.decodeEntry(entry) })
  return typed
}
