// Storage for an Automerge repo on any stack: new Repo({ storage: new AutomergeStorage(stack) }).
import type { Chunk, StorageAdapterInterface, StorageKey } from '@automerge/automerge-repo'
import { type Datastore, type TypedDatastore, key, parseKey, typed } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'

/** Automerge's suite wants a range in the order in which it was saved, so each chunk has a number that rises. */
interface Saved {
  serial: number
  data: Uint8Array
}

const keyOf = (parts: StorageKey): string => key('automerge', ...parts)

/** The key of these parts, and all that begin with them. `0` is the character after `/`. */
const rangeOf = (parts: StorageKey): { gte: string; lt: string } => ({ gte: keyOf(parts), lt: `${keyOf(parts)}0` })

export class AutomergeStorage implements StorageAdapterInterface {
  readonly #chunks: TypedDatastore<Saved>
  #serial = 0

  constructor(store: Datastore) {
    this.#chunks = typed<Saved>(store, cbor)
  }

  async load(parts: StorageKey): Promise<Uint8Array | undefined> {
    return (await this.#chunks.get(keyOf(parts)))?.data
  }

  /** Synced, since Automerge removes a document's changes as soon as it has saved a snapshot of them. */
  async save(parts: StorageKey, data: Uint8Array): Promise<void> {
    this.#serial = Math.max(this.#serial + 1, 1000 * Date.now())
    await this.#chunks.put(keyOf(parts), { serial: this.#serial, data }, { sync: true })
  }

  async remove(parts: StorageKey): Promise<void> {
    await this.#chunks.delete(keyOf(parts))
  }

  async loadRange(parts: StorageKey): Promise<Chunk[]> {
    const entries = await this.#chunks.query(rangeOf(parts)).toArray()
    entries.sort((a, b) => a.value.serial - b.value.serial)
    return entries.map((entry) => ({ key: parseKey(entry.key).slice(1) as StorageKey, data: entry.value.data }))
  }

  async removeRange(parts: StorageKey): Promise<void> {
    const keys = await this.#chunks.queryKeys(rangeOf(parts)).toArray()
    await this.#chunks.batch(keys.map((stored) => ({ type: 'delete', key: stored })))
  }
}
