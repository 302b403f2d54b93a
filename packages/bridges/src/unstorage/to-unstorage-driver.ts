import { type Driver, type TransactionOptions, normalizeKey } from 'unstorage'
import { type Datastore, InvalidKeyError, type Operation, WrappingDatastore } from '#core'
import { RECORDS_PREFIX, boundsOfPrefix, checkStore, getEntries, invalid, isUnder, quote, stackOf } from '#kit'
import { bytesOf, textOf } from '../utf8.js'

/**
 * Any stack as an unstorage driver, in which `users:1` is the key `/users/1`. `getInstance` gives the stack. The driver
 * holds it as a wrapper would: `dispose` leaves it open if the app opened it, or if another driver or wrapper holds it.
 */
export function toUnstorageDriver(store: Datastore): Driver<undefined, Datastore> {
  checkStore('The store', store)
  const holder = new WrappingDatastore(store, { type: 'unstorage bridge' })
  const setItem = async (key: string, value: unknown, options?: TransactionOptions): Promise<void> =>
    holder.put(storeKey(key), rawBytes(key, value), { ttlMs: ttlMsOf(options) })

  return {
    name: 'cairnstore',
    flags: { ttl: stackOf(store).expires },
    getInstance: () => store,
    hasItem: async (key) => holder.has(storeKey(key)),
    getItem: async (key) => itemOf(await holder.get(storeKey(key))),
    async getItems(items) {
      const values = await holder.getMany(items.map(({ key }) => storeKey(key)))
      return items.map(({ key }, index) => ({ key, value: itemOf(values[index]) }))
    },
    async getItemRaw(key) {
      const value = await holder.get(storeKey(key))
      if (!value) return null
      // Apps that come from the fs or Redis driver call a Buffer's methods on it.
      return typeof Buffer === 'function' ? Buffer.from(value.buffer, value.byteOffset, value.length) : value
    },
    async getMeta(key) {
      const [entry] = await getEntries(holder, [storeKey(key)], { uncached: true })
      if (!entry) return null
      const { value, expiresAt: deadline = Infinity } = entry
      const ttl = Math.max(1, Math.ceil((deadline - Date.now()) / 1000))
      return { size: value.length, ...(ttl < Infinity && { ttl }) }
    },
    setItem,
    setItemRaw: setItem,
    setItems: async (items, common) =>
      holder.batch(
        items.map(({ key, value, options }) => ({
          type: 'put',
          key: storeKey(key),
          value: rawBytes(key, value),
          ttlMs: ttlMsOf({ ...common, ...options }),
        })),
      ),
    removeItem: async (key) => holder.delete(storeKey(key)),
    async getKeys(base) {
      const all: string[] = []
      for await (const keys of keysBeneath(holder, base)) for (const key of keys) all.push(itemKey(key))
      return all
    },
    async clear(base) {
      for await (const keys of keysBeneath(holder, base)) {
        await holder.batch(keys.map((key): Operation => ({ type: 'delete', key })))
      }
    },
    dispose: () => holder.close(),
  }
}

function pathOf(key: string): string {
  return `/${normalizeKey(key).replaceAll(':', '/')}`
}

function itemKey(path: string): string {
  return path.slice(1).replaceAll('/', ':')
}

function storeKey(key: string): string {
  const path = pathOf(key)
  if (!isUnder(path, RECORDS_PREFIX)) return path
  throw new InvalidKeyError(`The key ${quote(key)} lies among the store's own records. Choose another.`)
}

/** The store's keys beneath a base, but for those that unstorage cannot name, such as one with a `?`. */
async function* keysBeneath(store: Datastore, base = ''): AsyncGenerator<string[], void> {
  const bounds = boundsOfPrefix(normalizeKey(base) && pathOf(base))
  for await (const chunk of store.scan({ ...bounds, keysOnly: true, ordered: false })) {
    yield chunk
      .map(({ key }) => key)
      .filter((key) => pathOf(key) === key && !/\/\.\.?(\/|$)/.test(key) && !isUnder(key, RECORDS_PREFIX))
  }
}

function itemOf(value: Uint8Array | undefined): string | null {
  return value ? textOf(value) : null
}

function rawBytes(key: string, value: unknown): Uint8Array {
  if (typeof value === 'string') return bytesOf(value)
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength)
  if (value instanceof ArrayBuffer) return new Uint8Array(value)
  throw invalid(`The raw value of ${quote(key)}`, 'text or bytes', value)
}

/** unstorage counts in seconds, and its drivers take 0 for "none". */
function ttlMsOf(options: TransactionOptions | undefined): number | undefined {
  const ttl: unknown = options?.ttl ?? 0
  if (typeof ttl !== 'number' || !(ttl >= 0)) throw invalid('ttl', 'a number of seconds, 0 or more', ttl)
  return ttl === 0 ? undefined : ttl * 1000
}
