// A Keyv store on any stack that can expire keys: new Keyv({ store: new KeyvStore(stack) }).
import { EventEmitter } from 'node:events'
import { type Datastore, type Query, type TypedDatastore, key, parseKey, text, typed } from 'cairnstore'
import type { KeyvStoreAdapter, StoredData } from 'keyv'

const keyOf = (name: string): string => key('keyv', name)

/** Keyv puts `namespace:` before each name, and `;` is the character after `:`. */
function namesIn(namespace: string | undefined): Query<string> {
  return namespace ? { gte: keyOf(`${namespace}:`), lt: keyOf(`${namespace};`) } : { prefix: key('keyv') }
}

export class KeyvStore extends EventEmitter implements KeyvStoreAdapter {
  /** Keyv offers `iterator()` only on a store that names a dialect which it knows. */
  readonly opts = { dialect: 'sqlite' }
  /** Set by Keyv. */
  namespace: string | undefined
  readonly #values: TypedDatastore<string>

  constructor(store: Datastore) {
    super()
    this.#values = typed(store, text)
  }

  /** Keyv's types name the value as it is after Keyv has parsed this text. */
  async get<Value>(name: string): Promise<StoredData<Value> | undefined> {
    return (await this.#values.get(keyOf(name))) as StoredData<Value> | undefined
  }

  async getMany<Value>(names: string[]): Promise<StoredData<Value | undefined>[]> {
    return (await this.#values.getMany(names.map(keyOf))) as StoredData<Value | undefined>[]
  }

  async has(name: string): Promise<boolean> {
    return this.#values.has(keyOf(name))
  }

  /** Keyv has serialized the value. The stack expires it too, so that `gc` frees what nobody reads again. */
  async set(name: string, value: string, ttlMs?: number): Promise<void> {
    await this.#values.put(keyOf(name), value, { ttlMs })
  }

  /** Both calls begin at once. Calls on a key take effect in call order, so no other comes between them. */
  async delete(name: string): Promise<boolean> {
    const [wasThere] = await Promise.all([this.has(name), this.#values.delete(keyOf(name))])
    return wasThere
  }

  async clear(): Promise<void> {
    for await (const stored of this.#values.queryKeys(namesIn(this.namespace))) await this.#values.delete(stored)
  }

  async *iterator(namespace?: string): AsyncGenerator<[string, string], void> {
    for await (const entry of this.#values.query(namesIn(namespace)))
      yield [parseKey(entry.key)[1] as string, entry.value]
  }
}
