import { runInContext } from '#platform'
import { abortable } from '../../async/abort.js'
import { type Awaitable, ignore } from '../../async/promises.js'
import { sleep } from '../../async/sleep.js'
import { checkOptions, invalid, lifetimeOf } from '../../contract/arguments.js'
import type { BatchOptions, Datastore, WriteOptions } from '../../contract/datastore.js'
import { ConflictError, InvalidArgumentError, UnsupportedError } from '../../contract/errors.js'
import { quote } from '../../contract/messages.js'
import { keysOf, upToDate, withoutConditions } from '../../contract/writes.js'
import { checkHonoured } from '../../runtime/hand-written.js'
import { holdGates, holdRemotes } from '../../runtime/lock/lock.js'
import { LockToken, tokenOf } from '../../runtime/lock/lock-token.js'
import { CallOrder } from '../../runtime/order/call-order.js'
import { memberOf } from '../../runtime/stack/member.js'
import { keyAtBottom } from '../../runtime/stack/routes.js'
import { stackOf } from '../../runtime/stack/stack.js'
import { confirm } from './confirm.js'
import { PendingWrites } from './pending-writes.js'
import type { FullTransaction } from './transaction-types.js'

/** After this many conflicts, plain writes are at fault, which take no turns. They then have to wait. */
const CONFLICTS_BEFORE_QUIET = 16

/** No other call of this process is at fault by now, and trying on might never end. */
const MAX_CONFLICTS = 1000

/** The turns of the transactions that have met a conflict, through whatever wrappers they come. */
const retries = new CallOrder()

/** Those under a lock take turns among themselves, since the others may be waiting for that lock. */
const retriesUnderLock = new WeakMap<LockToken, CallOrder>()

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
  memberOf(store)
  if (typeof fn !== 'function') throw invalid('fn', 'a function', fn)
  checkOptions(options)
  lifetimeOf(options)
  if ((options as BatchOptions).expect?.length ?? (options as BatchOptions).expectRanges?.length) {
    throw new InvalidArgumentError(
      'A transaction takes no expect. Read those keys in its function, and compare them there.',
    )
  }
  const token = tokenOf(options)
  const turns = token ? (retriesUnderLock.get(token) ?? new CallOrder()) : retries
  if (token) retriesUnderLock.set(token, turns)

  // A newcomer must not overtake those that wait for the same keys, or they might never finish.
  let attempt = await tryOnce(store, fn, options, (key) => !turns.idle && turns.isWriting(turnOf(store, key)))
  for (let conflicts = 1; 'contested' in attempt; conflicts++) {
    if (conflicts > MAX_CONFLICTS) throw attempt.conflict ?? new ConflictError(attempt.contested[0] as string)
    const earlier = attempt.conflict?.key
    const keys = attempt.contested.map((key) => turnOf(store, key))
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
    const { isShared } = stackOf(store)
    if ('conflict' in attempt && conflicts > CONFLICTS_BEFORE_QUIET && !isShared) checkNotHidden(attempt, earlier)
    // It had its turn, so no transaction of this process was at fault. Other processes take no turns with ours, and only
    // chance can part them. It sleeps without the turn, so that those behind it go on.
    if ('conflict' in attempt && isShared) {
      const longest = Math.min(attempt.ms * Math.min(4 ** conflicts, MAX_BACKOFF_RUNS), MAX_BACKOFF_MS)
      await sleep(longest * Math.random(), options.signal)
    }
  }
  return attempt.result
}

/** With the stack to itself, a transaction twice met a key that its function did not see. To try on would not help. */
function checkNotHidden(
  { conflict, contested }: Exclude<Attempt<never>, { result: never }>,
  earlier: string | undefined,
): void {
  if (!conflict || conflict.key !== earlier || contested.includes(earlier)) return
  throw new UnsupportedError(
    `A wrapper leaves ${quote(earlier)} out of its scans, but not out of the ranges that a batch expects, so the ` +
      "transaction's queries cannot be part of its commit. Nothing was written. Have that wrapper map options.expectRanges.",
    { key: earlier },
  )
}

async function tryOnce<T>(
  store: Datastore,
  fn: (tx: FullTransaction) => Awaitable<T>,
  options: WriteOptions,
  isSpokenFor: (key: string) => boolean = () => false,
): Promise<Attempt<T>> {
  options.signal?.throwIfAborted()
  const start = performance.now()
  const readOptions = upToDate(withoutConditions(options))
  const pending = new PendingWrites(store, options)
  const [outcome] = await Promise.allSettled([abortable((async () => fn(pending.tx))(), options.signal)])
  pending.end()
  options.signal?.throwIfAborted()
  const expect = await pending.expectations()
  const operations = outcome.status === 'fulfilled' ? pending.operations() : []
  // Those that query from the same place, as a queue's consumers do, take turns whatever keys they found there.
  const listed = [
    ...pending.ranges().map(({ asked }) => asked),
    ...pending.hidden().flatMap((read) => read.expectRanges),
  ]
  const starts = listed.map(({ gte = '/' }) => `${gte}*`)
  const again = (): Attempt<T> => ({
    contested: [...keysOf([...operations, ...expect]), ...starts],
    ms: performance.now() - start,
  })

  if (operations.length > 0 && [...keysOf(operations), ...starts].some(isSpokenFor)) return again()
  try {
    // A result, or an error, that rests on reads which never held together is none.
    await (operations.length > 0 ? commit(store, pending, options) : confirm(store, pending, readOptions))
  } catch (error) {
    if (error instanceof ConflictError && expect.length + starts.length + pending.hidden().length > 0)
      return { ...again(), conflict: error }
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
  const token = new LockToken(tokenOf(options))
  const members = memberOf(store).subtree()
  const run = (): Promise<Attempt<T>> =>
    runInContext(token, () => tryOnce(store, fn, token.stamp({ ...options, readAt: Date.now() })))
  return holdGates(members, token, options.signal, () => holdRemotes(members, 'traffic', options, run))
}

async function commit(store: Datastore, pending: PendingWrites, options: WriteOptions): Promise<void> {
  const operations = pending.operations()
  const guarded = await pending.guard({ ...options, atomic: operations.length > 1 })
  checkHonoured(store, guarded, operations)
  await store.batch(operations, guarded)
}

/** A name for a key that is the same through every stack. The start of a range is no key, and a wrapper may refuse to spell it. */
function turnOf(store: Datastore, key: string): string {
  try {
    for (const { isBackEnd, route } of stackOf(store).layers) {
      const stored = isBackEnd && keyAtBottom(route, key)
      if (stored) return `${memberOf(route.store).number}${stored}`
    }
  } catch {
    // It takes its turns among those of this stack alone.
  }
  return `${memberOf(store).number}${key}`
}
