import { getEntries } from '../../base/get-entries.js'
import { checkOptions, checkStore } from '../../contract/arguments.js'
import type { Datastore, ReadOptions } from '../../contract/datastore.js'
import { Typed, type TypedDatastore } from './typed.js'

/** When the key expires, in milliseconds since 1970: `Infinity` for never, and `undefined` if it is absent. */
export async function expiresAt<T>(
  store: Datastore | TypedDatastore<T>,
  key: string,
  options: ReadOptions = {},
): Promise<number | undefined> {
  const bytes = store instanceof Typed ? store.store : (store as Datastore)
  checkStore('The store', bytes)
  checkOptions(options)
  const [entry] = await getEntries(bytes, [key], { ...options, uncached: true })
  return entry && (entry.expiresAt ?? Infinity)
}
