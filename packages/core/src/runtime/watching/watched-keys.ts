import type { Watcher } from '../../contract/datastore.js'
import { type Bounds, contains } from '../../contract/ranges.js'

interface Listed {
  watcher: Watcher
  read: string | Bounds
}

/** By a key, or by what all the keys of a range begin with. */
type Table = Map<string, Set<Listed>>

/** Finds the watchers of a key without a look at the others. */
export class WatchedKeys {
  /**
   * The tables, by the length of the watched key or prefix, and then by its last character. Most prefixes of a written
   * key can then be ruled out without slicing and hashing them.
   */
  readonly #tables = new Map<number, Map<string, Table>>()

  /** Returns the function that takes it out again. */
  add(watcher: Watcher, read: string | Bounds): () => void {
    const name = typeof read === 'string' ? read : beginningOf(read)
    const last = name.slice(-1)
    const tables = this.#tables.get(name.length) ?? new Map<string, Table>()
    const table = tables.get(last) ?? new Map<string, Set<Listed>>()
    const all = table.get(name) ?? new Set()
    const listed = { watcher, read }
    this.#tables.set(name.length, tables.set(last, table.set(name, all.add(listed))))
    return () => {
      all.delete(listed)
      if (all.size === 0) table.delete(name)
      if (table.size === 0) tables.delete(last)
      if (tables.size === 0) this.#tables.delete(name.length)
    }
  }

  wake(key: string): void {
    for (const [length, tables] of this.#tables) {
      const all = length <= key.length && tables.get(key.charAt(length - 1))?.get(key.slice(0, length))
      if (!all) continue
      for (const { watcher, read } of all)
        if (typeof read === 'string' ? read === key : contains(read, key)) watcher.wake()
    }
  }
}

function beginningOf({ gte = '', lt = '' }: Bounds): string {
  let length = 0
  while (length < gte.length && gte[length] === lt[length]) length++
  return gte.slice(0, length)
}
