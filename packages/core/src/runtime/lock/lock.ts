import pDefer from 'p-defer'
import { runInContext } from '#platform'
import { abortable, onAbort } from '../../async/abort.js'
import { type Awaitable, attempt, ignore } from '../../async/promises.js'
import { checkOptions, invalid } from '../../contract/arguments.js'
import type { CallOptions, Datastore, OpenOptions } from '../../contract/datastore.js'
import type { ProcessLock } from '../../contract/declarations.js'
import { UnsupportedError } from '../../contract/errors.js'
import { type Member, memberOf } from '../stack/member.js'
import { type Caller, LockToken, tokenOf } from './lock-token.js'
import { type JobQueue, Ticket, withOnlineJobs } from './ticket.js'

/** The token of a job or of `exclusive`. It has the job locks of a store and of all beneath it. */
export class JobToken extends LockToken {
  readonly signal: AbortSignal
  /** The store whose lock was asked for. */
  readonly owner: Member
  /** The names of the process locks that `exclusive` has taken under this token. */
  readonly processLocks = new Set<string>()
  /** Requests made under this token queue here, one queue a store, instead of behind their own job. */
  readonly #queues: Map<Member, JobQueue<Member> | undefined>
  readonly #nested = new Set<Promise<unknown>>()

  constructor(parent: LockToken | undefined, owner: Member, members: readonly Member[], signal: AbortSignal) {
    super(parent)
    this.owner = owner
    this.signal = signal
    this.#queues = new Map(members.map((member) => [member, undefined]))
  }

  /** The innermost job on whose behalf a call is made. */
  static of(options: CallOptions | undefined): JobToken | undefined {
    return jobOf(tokenOf(options))
  }

  /** A job's own options also pass the `exclusive` that it asked for. */
  override admits(caller: Caller): boolean {
    return super.admits(caller) || (caller.given !== undefined && this.isWithin(caller.given))
  }

  covers(member: Member): boolean {
    return this.#queues.has(member)
  }

  queueOf(member: Member): JobQueue<Member> {
    const queue = this.#queues.get(member) ?? new Set()
    this.#queues.set(member, queue)
    return queue
  }

  /** Keeps the locks until a nested request has ended, even one that the job did not await. */
  outlive(nested: Promise<unknown>): void {
    const ended: Promise<unknown> = nested.then(ignore, ignore).then(() => this.#nested.delete(ended))
    this.#nested.add(ended)
  }

  async end(): Promise<void> {
    while (this.#nested.size > 0) await Promise.all(this.#nested)
    this.live = false
  }
}

function jobOf(token: LockToken | undefined): JobToken | undefined {
  return !token || token instanceof JobToken ? token : jobOf(token.parent)
}

/**
 * Holds the gates while a job waits in the job queues, which keeps the job's place among the calls. It lets in the
 * calls of running jobs, since the waiting job may be queued behind them.
 */
class WaitingToken extends LockToken {
  override admits({ given, context }: Caller): boolean {
    return (given !== undefined && this.isWithin(given)) || this.#isOfRunningJob(given) || this.#isOfRunningJob(context)
  }

  override yieldsTo(other: LockToken): boolean {
    return super.yieldsTo(other) || this.#isOfRunningJob(other)
  }

  #isOfRunningJob(token: LockToken | undefined): boolean {
    const job = jobOf(token)
    return job !== undefined && !this.isWithin(job)
  }
}

interface LockRequest {
  /** Traffic goes on meanwhile. */
  online: boolean
  /** How to open a store that was never opened. */
  open: OpenOptions
}

/** Runs `fn` under the lock of a store, and of all beneath it. It takes its place among the store's calls at once. */
export function withLock<Options extends CallOptions, T>(
  member: Member,
  request: LockRequest,
  options: Options,
  fn: (options: Options, token: JobToken) => Awaitable<T>,
): Promise<T> {
  const members = member.subtree()
  const outer = JobToken.of(options)
  checkNesting(member, outer)
  member.lifecycle?.openIfNew(request.open)
  const queueOf = (each: Member): JobQueue<Member> => outer?.queueOf(each) ?? each.jobQueue

  const run = async (token: JobToken): Promise<T> => {
    const { signal } = token
    signal.throwIfAborted()
    member.gate.checkOpen()
    member.lifecycle?.checkOpen()
    const start = (): Promise<T> => attempt(() => fn(token.stamp({ ...options, signal }), token))
    const whole = (): Promise<T> => runInContext(token, start).finally(() => token.end())
    return request.online ? whole() : holdRemotes(members, 'exclusive', { signal }, whole)
  }
  const inQueue = async (parent: LockToken | undefined, signal: AbortSignal): Promise<T> => {
    const ticket = new Ticket(members, request.online, queueOf)
    const token = new JobToken(parent, member, members, signal)
    try {
      await abortable(ticket.turn, signal)
      return await (request.online ? run(token) : holdGates(members, token, signal, () => run(token)))
    } finally {
      ticket.end()
    }
  }
  const work = asMaintenance(
    members.map(({ store }) => store),
    [options.signal, outer?.signal],
    async (signal) => {
      if (request.online) {
        const held = members.filter(({ gate }) => gate.isHeld)
        return behindCalls(held, false, { ...options, signal }, () => inQueue(tokenOf(options), signal))
      }
      // An online job may join the queues while the gates are being taken. The gates of its stores are then needed too,
      // so all are released and taken again in lock order.
      for (let span = withOnlineJobs(members, queueOf); ; span = withOnlineJobs(span, queueOf)) {
        const waiting = new WaitingToken(tokenOf(options))
        const ran = await holdGates(span, waiting, signal, async () =>
          withOnlineJobs(span, queueOf).length > span.length ? undefined : { result: await inQueue(waiting, signal) },
        )
        if (ran) return ran.result
      }
    },
  )
  outer?.outlive(work)
  return work
}

/**
 * Starts `fn` when a call made now would have passed these stores, top first. With `drain`, the calls that are in
 * flight in them finish first. The gates are released as soon as `fn` has started, so a wait inside `fn` holds up no
 * other call on these stores.
 */
export async function behindCalls<T>(
  [member, ...rest]: readonly Member[],
  drain: boolean,
  options: CallOptions,
  fn: () => Promise<T>,
): Promise<T> {
  if (!member) return fn()
  const goOn = (): { result: Promise<T> } => {
    const result = behindCalls(rest, drain, options, fn)
    result.catch(ignore)
    return { result }
  }
  const { result } = await member.gate.inTurn(options, () =>
    drain && member.gate.drain()
      ? holdGates([member], new WaitingToken(tokenOf(options)), options.signal, goOn)
      : goOn(),
  )
  return result
}

/** Runs `fn` while the stacks that these stores stand for are held as well. The caller has the stores' own gates. */
export function holdRemotes<T>(
  members: readonly Member[],
  kind: 'exclusive' | 'traffic',
  options: CallOptions,
  fn: () => Promise<T>,
): Promise<T> {
  const remotes = members.flatMap(({ declared, lifecycle }) => (lifecycle?.isOpen && declared.remote) || [])
  return remotes.reduceRight((run, remote) => () => remote.hold(kind, options, run), fn)()
}

/**
 * Refuses a job's request for the lock of a store outside its own subtree. That would break the lock order: the lock
 * might be held by another job that is waiting for this one.
 */
export function checkNesting(member: Member, outer: JobToken | undefined): void {
  if (!outer || outer.covers(member)) return
  throw new UnsupportedError(
    `A job asked for the lock of a ${member.store.traits.type} store that is not its own or beneath it, ` +
      'which could deadlock. Make that call after the job has ended.',
  )
}

/** Runs `fn` as work that the `close` of any of these stores aborts and awaits. Any of the signals aborts it too. */
export async function asMaintenance<T>(
  stores: readonly Datastore[],
  signals: readonly (AbortSignal | undefined)[],
  fn: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const members = stores.map((store) => memberOf(store))
  const controller = new AbortController()
  const abort = (reason: unknown): void => {
    controller.abort(reason)
  }
  const ended = pDefer<void>()
  const maintenance = { abort, ended: ended.promise }
  const stops = signals.map((signal) => onAbort(signal, abort))
  for (const member of members) member.maintenance.add(maintenance)
  try {
    return await fn(controller.signal)
  } finally {
    for (const member of members) member.maintenance.delete(maintenance)
    for (const stop of stops) stop()
    ended.resolve()
  }
}

/**
 * Runs `fn` once no call is in flight in these stores, which are in lock order, while new calls wait. Gates that are
 * free are taken before this returns, so the quiet starts at the moment of the call.
 */
export async function holdGates<T>(
  members: readonly Member[],
  token: LockToken,
  signal: AbortSignal | undefined,
  fn: () => Awaitable<T>,
): Promise<T> {
  const held: Member[] = []
  try {
    for (const member of members) {
      const turn = member.gate.hold(token, signal)
      if (turn) await turn
      held.push(member)
      // A wrapper's calls in flight may need its children, so those stay open until it has drained.
      const drained = member.children.length > 0 ? member.gate.drain() : undefined
      if (drained) await abortable(drained, signal)
    }
    for (const member of members) await abortable(Promise.resolve(member.gate.drain()), signal)
    return await fn()
  } finally {
    token.live = false
    for (const member of held.reverse()) member.gate.release(token)
  }
}

/**
 * Runs `fn` while all other traffic to the store, and to the stores beneath it, waits. It queues with their jobs,
 * and with the jobs and `exclusive` calls of other processes on the same data, whose other traffic goes on.
 * Calls on the store that were made before it come first, and those made after it wait, awaited or not.
 *
 * Calls made with the options that `fn` is given go ahead; in Node, so does any call that `fn` makes. A job passes
 * its own options as the last argument.
 */
export async function exclusive<T>(
  store: Datastore,
  fn: (options: CallOptions) => T | PromiseLike<T>,
  options: CallOptions = {},
): Promise<T> {
  const member = memberOf(store)
  if (typeof fn !== 'function') throw invalid('fn', 'a function', fn)
  checkOptions(options)
  return withLock(member, { online: false, open: options }, options, (stamped, token) =>
    holdProcessLocks(processLocksFor(token), token, token.signal, async (signal) => fn({ ...stamped, signal })),
  )
}

/** Whether an `exclusive` around this job has the store's `processLock` already, so that the job must not wait for it. */
export function holdsProcessLock(store: Datastore, options: CallOptions): boolean {
  const name = memberOf(store).declared.processLock?.name
  return name !== undefined && jobsAround(tokenOf(options)).some(({ processLocks }) => processLocks.has(name))
}

function jobsAround(token: LockToken | undefined): JobToken[] {
  const job = jobOf(token)
  return job ? [job, ...jobsAround(job.parent)] : []
}

/** The locks that an `exclusive` still has to take. A back end's own job has taken that back end's already. */
function processLocksFor({ owner, parent }: JobToken): ProcessLock[] {
  const held = jobsAround(parent).flatMap((job) => [...job.processLocks, job.owner.declared.processLock?.name])
  const locks = owner
    .subtree()
    .flatMap(({ declared, lifecycle, readOnly }) => (lifecycle?.isOpen && !readOnly && declared.processLock) || [])
  const byName = new Map(locks.filter(({ name }) => !held.includes(name)).map((lock) => [lock.name, lock]))
  return [...byName.values()].sort((a, b) => (a.name < b.name ? -1 : 1))
}

function holdProcessLocks<T>(
  [lock, ...rest]: readonly ProcessLock[],
  token: JobToken,
  signal: AbortSignal,
  fn: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  // A job that `fn` did not await still counts on the locks.
  if (!lock) return fn(signal).finally(() => token.end())
  return lock.hold(signal, (held) => {
    token.processLocks.add(lock.name)
    return holdProcessLocks(rest, token, held, fn)
  })
}

/**
 * Runs `fn` between the calls made on this store before and those made after. Unlike `exclusive` it does not queue
 * with jobs, and the stores beneath stay open, so `fn` works on those.
 */
export function pause<T>(store: Datastore, options: CallOptions | undefined, fn: () => Awaitable<T>): Promise<T> {
  return attempt(() => {
    const member = memberOf(store)
    checkOptions(options)
    member.gate.onBlockedCall?.(options)
    return holdGates([member], new LockToken(tokenOf(options)), options?.signal, () => {
      member.gate.checkOpen()
      return fn()
    })
  })
}
