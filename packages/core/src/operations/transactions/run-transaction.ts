import { runInContext } from '#platform'
import { abortable } from '../../async/abort.js'
import { type Awaitable, ignore } from '../../async/promises.js'
import { sleep } from '../../async/sleep.js'
import { checkOptions, invalid } from '../../contract/arguments.js'
import type { BatchOptions, Datastore, Expectation, WriteOptions } from '../../contract/datastore.js'
import { readAt, upToDate } from '../../contract/deadlines.js'
import { ConflictError, IOError, InvalidArgumentError, ReadOnlyError, UnsupportedError } from '../../contract/errors.js'
import { checkExpectations, keysOf } from '../../contract/writes.js'
import { checkHonoured } from '../../runtime/hand-written.js'
import { holdGates, holdStandIns } from '../../runtime/lock/lock.js'
import { Pass, passOf } from '../../runtime/lock/pass.js'
import { CallOrder } from '../../runtime/order/call-order.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'
import { keyAtBottom, prefixAtBottom, routesOf } from '../../runtime/stack/routes.js'
import { snapshot } from '../snapshots/snapshot.js'
import { checkRangeNow, isEmptyAtOnce } from './guard-ranges.js'
import { PendingWrites } from './pending-writes.js'
import type { FullTransaction } from './transaction-types.js'

/** After this many conflicts, plain writes are at fault, which take no turns. They then have to wait. */
const CONFLICTS_BEFORE_QUIET = 16

/** No other call of this process is at fault by now, and trying on might never end. */
const MAX_CONFLICTS = 1000

/** The turns of the transactions that have met a conflict, through whatever wrappers they come. */
const retries = new CallOrder()

/** Those under a lock take turns among themselves, since the others may be waiting for that lock. */
const retriesUnderLock = new WeakMap<Pass, CallOrder>()

/** After a conflict that another process may have caused, it waits up to this many times as long as its run took. */
const MAX_BACKOFF_RUNS = 32
const MAX_BACKOFF_MS = 250

/** What one run of the function came to: its result, or the keys that it must try again for, and how long it took. */
type Attempt<T> = { result: T } | { contested: string[]; ms: number; conflict?: ConflictError }

/** `transaction` on bytes. */
export async function runTransaction<T>(
  store: Datastore,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options: WriteOptions = {},
): Promise<T> {
  const member = memberOf(store)
  if (typeof fn !== 'function') throw invalid('fn', 'a function', fn)
  checkOptions(options)
  if ((options as BatchOptions).expect?.length) {
    throw new InvalidArgumentError(
      'A transaction takes no expect. Read those keys in its function, and compare them there.',
    )
  }
  const pass = passOf(options)
  const turns = pass ? (retriesUnderLock.get(pass) ?? new CallOrder()) : retries
  if (pass) retriesUnderLock.set(pass, turns)

  // A newcomer must not overtake those that wait for the same keys, or they might never finish.
  let attempt = await tryOnce(store, fn, options, (key) => !turns.idle && turns.isWriting(turnOf(member, key)))
  for (let conflicts = 1; 'contested' in attempt; conflicts++) {
    if (conflicts > MAX_CONFLICTS) throw attempt.conflict ?? new ConflictError(attempt.contested[0] as string)
    const keys = attempt.contested.map((key) => turnOf(member, key))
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
    // It had its turn, so no transaction of this process was at fault. Other processes take no turns with ours, and only
    // chance can part them. It sleeps without the turn, so that those behind it go on.
    if ('conflict' in attempt && member.subtree().some(({ declared }) => declared.shared)) {
      const longest = Math.min(attempt.ms * Math.min(4 ** conflicts, MAX_BACKOFF_RUNS), MAX_BACKOFF_MS)
      await sleep(longest * Math.random(), options.signal)
    }
  }
  return attempt.result
}

async function tryOnce<T>(
  store: Datastore,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options: WriteOptions,
  isSpokenFor: (key: string) => boolean = () => false,
): Promise<Attempt<T>> {
  options.signal?.throwIfAborted()
  const start = performance.now()
  const readOptions = upToDate({ ...options, ttlMs: undefined })
  const pending = new PendingWrites(store, readOptions)
  const [outcome] = await Promise.allSettled([abortable((async () => fn(pending.tx))(), options.signal)])
  pending.end()
  options.signal?.throwIfAborted()
  const expect = await pending.expectations()
  const operations = outcome.status === 'fulfilled' ? pending.operations() : []
  // Those that query from the same place, as a queue's consumers do, take turns whatever keys they found there.
  const starts = pending.ranges().map(({ asked }) => `${asked.gte ?? '/'}*`)
  const again = (): Attempt<T> => ({
    contested: [...keysOf([...operations, ...expect]), ...starts],
    ms: performance.now() - start,
  })

  if (operations.length > 0 && [...keysOf(operations), ...starts].some(isSpokenFor)) return again()
  try {
    // A result, or an error, that rests on reads which never held together is none.
    await (operations.length > 0 ? commit(store, pending, options) : confirm(store, pending, expect, readOptions))
  } catch (error) {
    if (error instanceof ConflictError && expect.length + starts.length > 0) return { ...again(), conflict: error }
    throw error
  }
  if (outcome.status === 'rejected') throw outcome.reason
  return { result: outcome.value }
}

function tryInQuiet<T>(
  store: Datastore,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options: WriteOptions,
): Promise<Attempt<T>> {
  const pass = new Pass(passOf(options))
  const members = memberOf(store).subtree()
  const run = (): Promise<Attempt<T>> =>
    runInContext(pass, () => tryOnce(store, fn, pass.stamp({ ...options, [readAt]: Date.now() })))
  return holdGates(members, pass, options.signal, () => holdStandIns(members, 'traffic', options, run))
}

async function commit(store: Datastore, pending: PendingWrites, options: WriteOptions): Promise<void> {
  const operations = pending.operations()
  const guarded = await pending.guard({ ...options, atomic: operations.length > 1 })
  checkHonoured(store, guarded)
  await store.batch(operations, guarded)
}

/** `ConflictError` unless all that was read holds together now. */
async function confirm(
  store: Datastore,
  pending: PendingWrites,
  reads: readonly Expectation[],
  options: WriteOptions,
): Promise<void> {
  const ranges = pending.ranges()
  const [first] = ranges
  const isOneRead = reads.length + ranges.length < 2
  if (isOneRead && (!first || (await isEmptyAtOnce(store, first, options)))) return
  if (!first && !mayChangeWhileRead(store, reads)) {
    return checkExpectations(reads, await store.getMany(keysOf(reads), options))
  }
  try {
    return await store.batch([], await pending.guard({ ...options, sync: undefined }))
  } catch (error) {
    if (![UnsupportedError, ReadOnlyError, IOError].some((kind) => error instanceof kind)) throw error
  }
  // No batch can say so, as across mounts. A second look at the live store could be misled just as the first was.
  const view = await snapshot(store, options)
  try {
    for (const range of ranges) await checkRangeNow(view, range, options)
    checkExpectations(reads, await view.getMany(keysOf(reads), options))
  } finally {
    await view.close()
  }
}

/** On a back end such as S3, a `getMany` is several requests, and other writers can change a key and change it back meanwhile. */
function mayChangeWhileRead(store: Datastore, reads: readonly Expectation[]): boolean {
  return routesOf(store).some((route) => {
    const { shared, standIn } = memberOf(route.store).declared
    if (!shared || standIn || route.store.traits.atomicBatch) return false
    return reads.some(({ key }) => prefixAtBottom(route, key) !== undefined)
  })
}

/** The same name through every stack. The start of a range is no key, and a wrapper may refuse to spell it. */
function turnOf(member: Member, key: string): string {
  try {
    return keyAtBottom(member, key)
  } catch {
    return `${member.number}${key}`
  }
}
