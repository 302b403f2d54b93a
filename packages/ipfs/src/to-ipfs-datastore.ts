import type { Batch, Datastore as InterfaceDatastore, Key, KeyQuery, Pair, Query } from 'interface-datastore'
import { DeleteFailedError, GetFailedError, HasFailedError, NotFoundError, PutFailedError } from 'interface-store'
import type { CallOptions, Datastore, Operation } from '#core'
import { quote } from '#kit'
import { Adapter, type IpfsLifecycle, failingAs, ownOptions } from './adapter.js'
import { fromIpfsKey, toIpfsKey } from './ipfs-keys.js'
import { answer } from './ipfs-query.js'
import { type Source, pipelined } from './pipelined.js'

/** An interface-datastore, for Helia and libp2p, that they can start and stop. */
export interface IpfsDatastore extends InterfaceDatastore, IpfsLifecycle {}

/**
 * The store as an interface-datastore, with that interface's rules: a query's prefix is a plain string, so `/a`
 * selects `/ab` too, and errors have interface-store's names, with ours as their `cause`.
 */
export function toIpfsDatastore(store: Datastore): IpfsDatastore {
  return new DatastoreAdapter(store)
}

class DatastoreAdapter extends Adapter implements IpfsDatastore {
  has(key: Key, options?: CallOptions): Promise<boolean> {
    return failingAs(HasFailedError, options, () => this.store.has(fromIpfsKey(key), ownOptions(options)))
  }

  async get(key: Key, options?: CallOptions): Promise<Uint8Array> {
    const value = await failingAs(GetFailedError, options, () => this.store.get(fromIpfsKey(key), ownOptions(options)))
    if (!value) throw new NotFoundError(`Key ${quote(key.toString())} was not found.`)
    return value
  }

  async put(key: Key, value: Uint8Array, options?: CallOptions): Promise<Key> {
    await failingAs(PutFailedError, options, () => this.store.put(fromIpfsKey(key), value, ownOptions(options)))
    return key
  }

  delete(key: Key, options?: CallOptions): Promise<void> {
    return failingAs(DeleteFailedError, options, () => this.store.delete(fromIpfsKey(key), ownOptions(options)))
  }

  getMany(source: Source<Key>, options?: CallOptions): AsyncGenerator<Pair> {
    return pipelined(source, options?.signal, async (key) => ({ key, value: await this.get(key, options) }))
  }

  putMany(source: Source<Pair>, options?: CallOptions): AsyncGenerator<Key> {
    return pipelined(source, options?.signal, ({ key, value }) => this.put(key, value, options))
  }

  deleteMany(source: Source<Key>, options?: CallOptions): AsyncGenerator<Key> {
    return pipelined(source, options?.signal, (key) => this.delete(key, options).then(() => key))
  }

  batch(): Batch {
    let pending: ({ type: 'put'; key: Key; value: Uint8Array } | { type: 'delete'; key: Key })[] = []
    return {
      put: (key, value) => void pending.push({ type: 'put', key, value }),
      delete: (key) => void pending.push({ type: 'delete', key }),
      commit: async (options) => {
        const taken = pending
        pending = []
        try {
          await failingAs(PutFailedError, options, () => {
            const operations = taken.map((each): Operation => ({ ...each, key: fromIpfsKey(each.key) }))
            return this.store.batch(operations, ownOptions(options))
          })
        } catch (error) {
          // Keep the operations, so that a second commit tries them again instead of succeeding with nothing written.
          pending = taken.concat(pending)
          throw error
        }
      },
    }
  }

  query(query: Query, options?: CallOptions): AsyncGenerator<Pair> {
    return answer(
      query,
      (ours) => this.store.query(ours, ownOptions(options)),
      ({ key, value }) => ({ key: toIpfsKey(key), value }),
    )
  }

  queryKeys(query: KeyQuery, options?: CallOptions): AsyncGenerator<Key> {
    return answer(query, (ours) => this.store.queryKeys(ours, ownOptions(options)), toIpfsKey)
  }
}
