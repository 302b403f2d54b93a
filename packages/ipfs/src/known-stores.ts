// An interface-datastore cannot say what it is, so js-stores' own are told by their fields.

import { Adapter } from './adapter.js'

interface Fields {
  /** datastore-core's wrappers */
  child?: unknown
  /** datastore-core's memory store */
  data?: unknown
  /** datastore-level. It runs on IndexedDB in a browser, where it has no `compactRange`, and no lock. */
  db?: { compactRange?: unknown; supports?: { permanence?: boolean } }
  /** datastore-fs */
  path?: unknown
  /** datastore-s3 */
  bucket?: unknown
}

function backEndOf(store: object): Fields {
  const { child } = store as Fields
  return typeof child === 'object' && child !== null ? backEndOf(child) : store
}

/** Whether no other process can write to the store, since it is in memory or holds a lock. */
export function isPrivate(store: object): boolean {
  const backEnd = backEndOf(store)
  const { data, db } = backEnd
  const isLevel = typeof db?.compactRange === 'function' || db?.supports?.permanence === false
  return isLevel || data instanceof Map || backEnd instanceof Adapter
}

/** Whether the store makes paths of its keys, so that `/a/../b` would name another key's file, or one outside the store. */
export function makesPaths(store: object): boolean {
  const { path, bucket } = backEndOf(store)
  return typeof path === 'string' || typeof bucket === 'string'
}
