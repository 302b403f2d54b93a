import { onAbort } from '../../async/abort.js'
import { type Awaitable, ignore } from '../../async/promises.js'
import { checkObject, checkOptions, checkStore, invalid } from '../../contract/arguments.js'
import type { CallOptions, Datastore } from '../../contract/datastore.js'
import { checkSelection } from '../../contract/stray-names.js'
import { underLock } from '../../runtime/hand-written.js'
import { runWatcher } from '../transactions/run-watcher.js'
import type { FullTransaction } from '../transactions/transaction-types.js'
import { Typed, type TypedDatastore } from './typed.js'

/** Options of `watch`. */
export interface WatchOptions extends CallOptions {
  /** Where other processes write directly, as on SQLite, LMDB and PostgreSQL: how soon it notices. Default: 250. */
  pollMs?: number | undefined
}

/**
 * Runs `fn` in a transaction that only reads, and yields its result. It does so again whenever something that `fn` read
 * has changed, expired or been rolled back. It promises the latest state, and not every step on the way there.
 *
 * It ends with a `break`. It rejects with an error of `fn`, with the reason of an abort, or with `ClosedError`.
 */
export function watch<T>(
  store: Datastore,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options?: WatchOptions,
): AsyncIterableIterator<T, undefined>
/** The same on typed values. */
export function watch<V, T>(
  store: TypedDatastore<V>,
  fn: (tx: FullTransaction<V>) => Awaitable<T>,
  options?: WatchOptions,
): AsyncIterableIterator<T, undefined>
export function watch<T>(
  given: Datastore | TypedDatastore<Uint8Array>,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options: WatchOptions = {},
): AsyncIterableIterator<T, undefined> {
  const codec = Typed.codecOf<Uint8Array>(given)
  const store = (codec ? (given as TypedDatastore<Uint8Array>).store : given) as Datastore
  checkStore('The store', store)
  if (typeof fn !== 'function') throw invalid('fn', 'a function', fn)
  checkObject('options', options)
  checkSelection('watch', options, ['pollMs', 'signal'])
  const { pollMs = 250, ...passed } = options
  if (typeof pollMs !== 'number' || !(pollMs >= 1 && pollMs < 2 ** 31)) {
    throw invalid('pollMs', `a number from 1 to ${2 ** 31 - 1}`, pollMs)
  }

  // A generator's own `return` would wait for the `next` before it, and so for the next change.
  const stop = new AbortController()
  const run = codec ? (tx: FullTransaction): Awaitable<T> => fn(tx.as(codec)) : fn
  const results = runWatcher(underLock(store), run, { ...passed, signal: stop.signal }, pollMs)
  let hasReturned = false
  return {
    async next() {
      if (hasReturned) return DONE
      checkOptions(passed)
      const stopListening = onAbort(options.signal, (reason) => stop.abort(reason))
      try {
        const step = await results.next()
        return step.done ? DONE : step
      } catch (error) {
        if (hasReturned) return DONE
        throw error
      } finally {
        stopListening()
      }
    },
    async return() {
      hasReturned = true
      stop.abort()
      await results.return().catch(ignore)
      return DONE
    },
    [Symbol.asyncIterator]() {
      return this
    },
  }
}

const DONE = Object.freeze({ done: true, value: undefined })
