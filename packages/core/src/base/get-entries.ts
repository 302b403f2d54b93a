import { mapSoon } from '../async/map-soon.js'
import type { Datastore, Entry, ReadOptions } from '../contract/datastore.js'
import { normalizeKey } from '../contract/keys.js'
import { keysOf, sameValue } from '../contract/writes.js'
import { memberOf } from '../runtime/stack/member.js'
import { stackOf } from '../runtime/stack/stack.js'
import { AbstractDatastore } from './abstract-datastore.js'

/** `getMany` with deadlines: for each key its entry, or `undefined` if it is absent. */
export function getEntries(
  store: Datastore,
  keys: readonly string[],
  options?: ReadOptions,
): Promise<(Entry | undefined)[]> {
  const { expires } = stackOf(store)
  const calls = expires ? AbstractDatastore.callsOf(store) : undefined
  if (calls?.driver.getEntries) return calls.getEntries(keys, options)
  // A server answers a `get` with a simpler statement.
  const values =
    keys.length === 1 ? store.get(keys[0] as string, options).then((value) => [value]) : store.getMany(keys, options)
  const entries = values.then((all) =>
    all.map((value, at) => value && { key: normalizeKey(keys[at] as string), value }),
  )
  return expires ? entries.then((found) => addDeadlines(store, found, options)) : entries
}

/**
 * Adds deadlines to values that were read through the store's own methods, which may be overridden. If the child holds
 * the same value under the key, the child's entry has the deadline. Otherwise only a scan of the store can tell it.
 */
async function addDeadlines(
  store: Datastore,
  found: (Entry | undefined)[],
  options?: ReadOptions,
): Promise<(Entry | undefined)[]> {
  const [child] = memberOf(store).children
  const present = found.filter((entry) => entry !== undefined)
  const beneath = (child && present[0] ? await getEntries(child.store, keysOf(present), options) : []).values()
  return mapSoon(found, (entry) => {
    const same = entry && beneath.next().value
    if (!entry || sameValue(entry.value, same?.value)) return same
    return store
      .query({ gte: entry.key, lte: entry.key }, { ...options, withBlobs: true })
      .toArray()
      .then(([listed]) => listed)
  })
}
