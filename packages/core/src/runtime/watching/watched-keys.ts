import type { Watcher } from '../../contract/datastore.js'
import { type Bounds, contains } from '../../contract/ranges.js'

interface Listed {
  watcher: Watcher
  bounds: Bounds | undefined
}

type Table = Map<string, Set<Listed>>

/** Finds the watchers of a key without a look at the others. */
export class WatchedKeys {
  readonly #keys: Table = new Map()
  /** A range is listed under what all its keys begin with. Those beginnings are few in length, and have a table for each. */
  readonly #ranges = new Map<number, Table>()

  /** Returns the function that takes it out again. */
  add(watcher: Watcher, read: string | Bounds): () => void {
    const bounds = typeof read === 'string' ? undefined : read
    const name = typeof read === 'string' ? read : beginningOf(read)
    const table = bounds ? (this.#ranges.get(name.length) ?? new Map<string, Set<Listed>>()) : this.#keys
    if (bounds) this.#ranges.set(name.length, table)
    const all = table.get(name) ?? new Set()
    const listed = { watcher, bounds }
    table.set(name, all.add(listed))
    return () => {
      all.delete(listed)
      if (all.size === 0) table.delete(name)
      if (bounds && table.size === 0) this.#ranges.delete(name.length)
    }
  }

  wake(key: string): void {
    wakeAmong(this.#keys.get(key), key)
    for (const [length, table] of this.#ranges) wakeAmong(table.get(key.slice(0, length)), key)
  }
}

function wakeAmong(all: Set<Listed> | undefined, key: string): void {
  if (all) for (const { watcher, bounds } of all) if (!bounds || contains(bounds, key)) watcher.wake()
}

function beginningOf({ gte = '', lt = '' }: Bounds): string {
  let length = 0
  while (length < gte.length && gte[length] === lt[length]) length++
  return gte.slice(0, length)
}
