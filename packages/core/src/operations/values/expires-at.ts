import { checkOptions, checkStore } from '../../contract/arguments.js'
import type { Datastore, ReadOptions } from '../../contract/datastore.js'
import { listenForDeadlines, uncached } from '../../contract/deadlines.js'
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
  let earliest = Infinity
  const listening = listenForDeadlines(options, (deadline) => (earliest = Math.min(earliest, deadline)))
  return (await bytes.get(key, { ...listening, [uncached]: true } as ReadOptions)) && earliest
}
