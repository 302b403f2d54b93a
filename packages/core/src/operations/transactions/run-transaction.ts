import { runInContext } from '#platform'
import { abortable } from '../../async/abort.js'
import { type Awaitable, ignore } from '../../async/promises.js'
import { checkOptions, invalid } from '../../contract/arguments.js'
import type { CallOptions, Datastore, Expectation, WriteOptions } from '../../contract/datastore.js'
import { ConflictError } from '../../contract/errors.js'
import { keysOf, sameValue } from '../../contract/writes.js'
import { checkHonoured } from '../../runtime/hand-written.js'
import { holdGates, holdStandIns } from '../../runtime/lock/lock.js'
import { Pass, passOf } from '../../runtime/lock/pass.js'
import { CallOrder } from '../../runtime/order/call-order.js'
import { memberOf } from '../../runtime/stack/member.js'
import { keyAtBottom } from '../../runtime/stack/routes.js'
import { PendingWrites, type Transaction } from './pending-writes.js'

/** After this many conflicts, plain writes are at fault, which take no turns. They then have to wait. */
const CONFLICTS_BEFORE_QUIET = 16

/** No other call of this process is at fault by now, and trying on might never end. */
const MAX_CONFLICTS = 1000

/** The turns of the transactions that have met a conflict, through whatever wrappers they come. */
const retries = new CallOrder()

/** Those under a lock take turns among themselves, since the others may be waiting for that lock. */
const retriesUnderLock = new WeakMap<Pass, CallOrder>()

/** What one run of the function came to: its result, or the keys that it must try again for. */
type Attempt<T> = { result: T } | { contested: string[]; conflict?: ConflictError }

/** `transaction` on bytes. */
export async function runTransaction<T>(
  store: Datastore,
  fn: (tx: Transaction) => Awaitable<T>,
  options: WriteOptions = {},
): Promise<T> {
  const member = memberOf(store)
  if (typeof fn !== 'function') throw invalid('fn', 'a function', fn)
  checkOptions(options)
  const pass = passOf(options)
  const turns = pass ? (retriesUnderLock.get(pass) ?? new CallOrder()) : retries
  if (pass) retriesUnderLock.set(pass, turns)

  // A newcomer must not overtake those that wait for the same keys, or they might never finish.
  let attempt = await tryOnce(store, fn, options, (key) => !turns.idle && turns.isWriting(keyAtBottom(member, key)))
  for (let conflicts = 1; 'contested' in attempt; conflicts++) {
    if (conflicts > MAX_CONFLICTS) throw attempt.conflict ?? new ConflictError(attempt.contested[0] as string)
    const keys = attempt.contested.map((key) => keyAtBottom(member, key))
    const turn = Promise.resolve(turns.beforeWrite(keys))
    const endTurn = turns.addWrite(keys)
    try {
      await abortable(turn, options.signal)
      attempt = await (conflicts < CONFLICTS_BEFORE_QUIET
        ? tryOnce(store, fn, options)
        : tryInQuiet(store, fn, options))
    } finally {
      turn.then(endTurn, ignore)
    }
  }
  return attempt.result
}

async function tryOnce<T>(
  store: Datastore,
  fn: (tx: Transaction) => Awaitable<T>,
  options: WriteOptions,
  isSpokenFor: (key: string) => boolean = () => false,
): Promise<Attempt<T>> {
  options.signal?.throwIfAborted()
  const readOptions = { ...options, ttlMs: undefined }
  const pending = new PendingWrites(store, readOptions)
  const [outcome] = await Promise.allSettled([abortable((async () => fn(pending.tx))(), options.signal)])
  pending.end()
  options.signal?.throwIfAborted()
  const expect = await pending.expectations()
  const operations = outcome.status === 'fulfilled' ? pending.operations() : []
  const again = { contested: keysOf([...operations, ...expect]) }

  if (operations.length === 0) {
    // A result, or an error, that rests on reads which never held together is none.
    if (!(await stillHold(store, expect, readOptions))) return again
  } else {
    if (keysOf(operations).some(isSpokenFor)) return again
    const commit = { ...options, expect, atomic: operations.length > 1 }
    checkHonoured(store, commit)
    try {
      await store.batch(operations, commit)
    } catch (error) {
      if (error instanceof ConflictError && expect.length > 0) return { ...again, conflict: error }
      throw error
    }
  }
  if (outcome.status === 'rejected') throw outcome.reason
  return { result: outcome.value }
}

function tryInQuiet<T>(
  store: Datastore,
  fn: (tx: Transaction) => Awaitable<T>,
  options: WriteOptions,
): Promise<Attempt<T>> {
  const pass = new Pass(passOf(options))
  const members = memberOf(store).subtree()
  const run = (): Promise<Attempt<T>> => runInContext(pass, () => tryOnce(store, fn, pass.stamp(options)))
  return holdGates(members, pass, options.signal, () => holdStandIns(members, 'traffic', options, run))
}

async function stillHold(store: Datastore, reads: readonly Expectation[], options: CallOptions): Promise<boolean> {
  if (reads.length < 2) return true
  const values = await store.getMany(keysOf(reads), options)
  return reads.every(({ value }, index) => sameValue(value, values[index]))
}
