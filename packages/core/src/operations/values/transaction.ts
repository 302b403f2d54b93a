import type { Awaitable } from '../../async/promises.js'
import type { Datastore, WriteOptions } from '../../contract/datastore.js'
import { runTransaction } from '../transactions/run-transaction.js'
import type { FullTransaction } from '../transactions/transaction-types.js'
import { Typed, type TypedDatastore } from './typed.js'

/**
 * Runs `fn`, and commits its writes as one batch if all that it read is unchanged. If not, it runs `fn` again, so `fn`
 * should do nothing else that matters. Retries take turns, so every transaction finishes.
 *
 * If `fn` throws, nothing is written. Keys that cannot be written atomically are `UnsupportedError`.
 */
export function transaction<T>(
  store: Datastore,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options?: WriteOptions,
): Promise<T>
/** The same on typed values. */
export function transaction<V, T>(
  store: TypedDatastore<V>,
  fn: (tx: FullTransaction<V>) => Awaitable<T>,
  options?: WriteOptions,
): Promise<T>
export function transaction<T>(
  store: Datastore | TypedDatastore<Uint8Array>,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options?: WriteOptions,
): Promise<T> {
  return store instanceof Typed
    ? (store as Typed<Uint8Array>).transaction(fn, options)
    : runTransaction(store as Datastore, fn, options)
}
