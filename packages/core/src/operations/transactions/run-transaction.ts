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

/** Retries take turns, so this many conflicts must come from plain writes. From then on, those have to wait. */
const CONFLICTS_BEFORE_QUIET = 16

/** By now the cause lies outside this process's calls, and retrying might never end. */
const MAX_CONFLICTS = 1000

/** Makes transactions that have met a conflict take turns by key, whichever wrappers they come through. */
const retries = new CallOrder()

/** Transactions under a lock have their own queue, since those in `retries` may be waiting for that lock. */
const retriesUnderLock = new WeakMap<LockToken, CallOrder>()

/** After a conflict that another process may have caused, a transaction waits up to this many times its run time. */
const MAX_BACKOFF_RUNS = 32
const MAX_BACKOFF_MS = 250

/** The outcome of one run of the function: its result, or the keys to queue on for a retry and the run's duration. */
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

  // A new transaction must not overtake retries that wait for the same keys, or they might never finish.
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
    // This attempt had its turn, so no transaction of this process caused the conflict. Other processes do not queue
    // with us, so only a random pause can separate us. The turn is already released, so the retries behind go on.
    if ('conflict' in attempt && isShared) {
      const longest = Math.min(attempt.ms * Math.min(4 ** conflicts, MAX_BACKOFF_RUNS), MAX_BACKOFF_MS)
      await sleep(longest * Math.random(), options.signal)
    }
  }
  return attempt.result
}

/**
 * Throws if a transaction that had the stack to itself conflicted twice on a key that its function never saw. A wrapper
 * is hiding that key, so retrying would not help.
 */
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
  // Transactions whose queries start at the same key, such as a queue's consumers, take turns whatever they found.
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
    // If the reads were never true at one instant, neither the function's result nor its error can be trusted.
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

/**
 * The name under which retries queue for a key. It is the same through every stack on one back end. `key` may also be
 * the start of a range, which is not a real key, so a wrapper may refuse to encode it.
 */
function turnOf(store: Datastore, key: string): string {
  try {
    for (const { isBackEnd, route } of stackOf(store).layers) {
      const stored = isBackEnd && keyAtBottom(route, key)
      if (stored) return `${memberOf(route.store).number}${stored}`
    }
  } catch {
    // Fall back to a name that only transactions on this same store share.
  }
  return `${memberOf(store).number}${key}`
}
