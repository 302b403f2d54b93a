import PQueue from 'p-queue'
import { runInContext } from '#platform'
import { abortable, onAbort } from '../async/abort.js'
import { type Awaitable, attempt, deferred, ignore } from '../async/promises.js'
import { checkOptions, invalid } from '../datastore/arguments.js'
import type { CallOptions, Datastore } from '../datastore/datastore.js'
import { UnsupportedError } from '../errors.js'
import { type Member, memberOf } from '../stack/member.js'
import { type Caller, Pass, passOf } from './pass.js'

/** The pass of a job or of `exclusive`. It has the job locks of a store and of all beneath it. */
export class JobPass extends Pass {
  readonly signal: AbortSignal
  /** Requests made under this pass queue here, one queue a store, instead of behind their own job. */
  readonly #queues: Map<Member, PQueue | undefined>
  readonly #nested = new Set<Promise<unknown>>()

  constructor(parent: Pass | undefined, members: readonly Member[], signal: AbortSignal) {
    super(parent)
    this.signal = signal
    this.#queues = new Map(members.map((member) => [member, undefined]))
  }

  /** The innermost job on whose behalf a call is made. */
  static of(options: CallOptions | undefined): JobPass | undefined {
    let pass = passOf(options)
    while (pass && !(pass instanceof JobPass)) pass = pass.parent
    return pass
  }

  /** A job's own options also pass the `exclusive` that it asked for. */
  override admits(caller: Caller): boolean {
    return super.admits(caller) || (caller.given !== undefined && this.isWithin(caller.given))
  }

  covers(member: Member): boolean {
    return this.#queues.has(member)
  }

  queueOf(member: Member): PQueue {
    const queue = this.#queues.get(member) ?? new PQueue({ concurrency: 1 })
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

export interface LockRequest {
  /** Traffic goes on meanwhile. */
  online: boolean
  /** False for code that is known to pass its options on, which spares the process `AsyncLocalStorage`. */
  needsContext: boolean
}

/** Runs `fn` under the lock of an open store, and of all beneath it. */
export function withLock<Options extends CallOptions, T>(
  member: Member,
  request: LockRequest,
  options: Options,
  fn: (options: Options, pass: JobPass) => Awaitable<T>,
): Promise<T> {
  const members = member.subtree()
  const outer = JobPass.of(options)
  checkNesting(member, outer)

  const work = asMaintenance(members, [options.signal, outer?.signal], async (signal) => {
    const pass = new JobPass(passOf(options), members, signal)
    const run = async (): Promise<T> => {
      signal.throwIfAborted()
      member.lifecycle?.checkOpen()
      const start = (): Promise<T> => attempt(() => fn(pass.stamp({ ...options, signal }), pass))
      try {
        return await (request.needsContext ? runInContext(pass, start) : start())
      } finally {
        await pass.end()
      }
    }
    const releases: (() => void)[] = []
    try {
      for (const each of members) releases.push(await takeTurn(outer?.queueOf(each) ?? each.jobQueue, signal))
      return await (request.online ? run() : holdGates(members, pass, signal, run))
    } finally {
      for (const release of releases) release()
    }
  })
  outer?.outlive(work)
  return work
}

/** A job's locks were taken in order. One more, from outside them, might be held by a job that waits for this one. */
export function checkNesting(member: Member, outer: JobPass | undefined): void {
  if (!outer || outer.covers(member)) return
  throw new UnsupportedError(
    `A job asked for the lock of a ${member.store.traits.type} store that is not its own or beneath it, ` +
      'which could deadlock. Make that call after the job has ended.',
  )
}

/** Runs `fn` as work that the `close` of any of these stores aborts and awaits. */
export async function asMaintenance<T>(
  members: readonly Member[],
  signals: readonly (AbortSignal | undefined)[],
  fn: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const controller = new AbortController()
  const abort = (reason: unknown): void => {
    controller.abort(reason)
  }
  const ended = deferred()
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

/** Waits for the queue's one slot. Resolves with the function that frees it. */
function takeTurn(queue: PQueue, signal: AbortSignal): Promise<() => void> {
  // p-queue frees the slot of a running task whose signal aborts. An aborted job is still running, so the queue
  // gets a signal that can only abort while the job waits.
  const waiting = new AbortController()
  const stopListening = onAbort(signal, (reason) => {
    waiting.abort(reason)
  })
  return new Promise((resolve, reject) => {
    const occupy = (): Promise<void> =>
      new Promise((release) => {
        stopListening()
        resolve(release)
      })
    queue.add(occupy, { signal: waiting.signal }).catch(reject)
  })
}

/**
 * Runs `fn` once no call is in flight in these stores, which are in lock order, while new calls wait. Gates that are
 * free are taken before this returns, so the quiet starts at the moment of the call.
 */
export async function holdGates<T>(
  members: readonly Member[],
  pass: Pass,
  signal: AbortSignal | undefined,
  fn: () => Awaitable<T>,
): Promise<T> {
  const held: Member[] = []
  try {
    for (const member of members) {
      const turn = member.gate.hold(pass, signal)
      if (turn) await turn
      held.push(member)
      // A wrapper's calls in flight may need its children, so those stay open until it has drained.
      const drained = member.children.length > 0 ? member.gate.drain() : undefined
      if (drained) await abortable(drained, signal)
    }
    for (const member of members) await abortable(Promise.resolve(member.gate.drain()), signal)
    return await fn()
  } finally {
    pass.live = false
    for (const member of held.reverse()) member.gate.release(pass)
  }
}

/**
 * Runs `fn` while all other traffic to the store, and to the stores beneath it, waits. It queues with their jobs.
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
  await member.lifecycle?.ready(options)
  return withLock(member, { online: false, needsContext: true }, options, (stamped) => fn(stamped))
}

/**
 * Runs `fn` between the calls made on this store before and those made after. Unlike `exclusive` it does not queue
 * with jobs, and the stores beneath stay open, so `fn` works on those.
 */
export function pause<T>(store: Datastore, options: CallOptions | undefined, fn: () => Awaitable<T>): Promise<T> {
  return attempt(() => {
    const member = memberOf(store)
    checkOptions(options)
    member.gate.onKnock?.(options)
    return holdGates([member], new Pass(passOf(options)), options?.signal, () => {
      member.gate.checkOpen()
      return fn()
    })
  })
}

/** Runs `fn` as one call on the store: it opens it, waits for its lock, and `close` and jobs wait for `fn`. */
export function asCall<T>(store: Datastore, options: CallOptions | undefined, fn: () => Awaitable<T>): Promise<T> {
  return attempt(() => {
    const { gate } = memberOf(store)
    checkOptions(options)
    return gate.admit(options, () => gate.count(fn))
  })
}
