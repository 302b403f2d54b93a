import { runInContext } from '#platform'
import { abortable } from '../async/abort.js'
import { type Awaitable, attempt, ignore } from '../async/promises.js'
import type { CallOptions, OpenOptions } from '../contract/datastore.js'
import { ClosedError, InvalidArgumentError } from '../contract/errors.js'
import { JobToken } from './lock/lock.js'
import { type Caller, LockToken, tokenOf } from './lock/lock-token.js'
import type { Member, OpenState } from './stack/member.js'

/** What opening and closing mean for one kind of store. */
export interface LifecycleSteps {
  open(options: OpenOptions): Awaitable<void>
  /** `open` was called on a store that is open. */
  reopen?(options: OpenOptions): Awaitable<void>
  close(options: CallOptions | undefined): Awaitable<void>
  /** True if `open` does nothing but open the children. */
  onlyOpensChildren?(): boolean
  /** False if such a store has to read its back ends' layout records first. */
  needsNoReview?(): boolean
  /** Such a store was opened within its first call, in place of `open`. */
  openedAtOnce?(): void
}

/** Lets jobs in, since `close` waits for them and they may have to tidy up. */
class ClosingToken extends LockToken {
  override admits(caller: Caller): boolean {
    return (caller.given ?? caller.context) !== undefined
  }

  /** The jobs that `close` waits for are those that it has aborted. */
  override yieldsTo(other: LockToken): boolean {
    for (let token: LockToken | undefined = other; token; token = token.parent) {
      if (token instanceof JobToken && token.live && token.signal.aborted) return true
    }
    return super.yieldsTo(other)
  }
}

/** Opens and closes one store. Both take their turn at its gate, so they are in order with the calls around them. */
export class Lifecycle implements OpenState {
  /** The app opened the store itself, so a parent's `close` leaves it open. */
  openedByApp = false
  /** What must end before the store closes, such as scans left open. Each is called once. */
  readonly closers = new Set<() => Awaitable<unknown>>()

  readonly #member: Member
  readonly #steps: LifecycleSteps
  #wanted: 'new' | 'open' | 'closed' = 'new'
  #isOpen = false
  #opening: Promise<void> = Promise.resolve()
  /** How many closes are under way that wait for the store's jobs. */
  #closesAwaitingJobs = 0
  #closeOptions: CallOptions | undefined

  constructor(member: Member, steps: LifecycleSteps) {
    this.#member = member
    this.#steps = steps
    member.gate.refuse(() => this.closedError())
    member.gate.onBlockedCall = (options) => {
      if (this.#wanted === 'new')
        this.openIfNew({ createIfMissing: (options as OpenOptions | undefined)?.createIfMissing })
      else if (!tokenOf(options)) this.checkOpen()
    }
  }

  get isOpen(): boolean {
    return this.#isOpen
  }

  /** The state once the opens and closes asked for so far have run. */
  get wanted(): 'new' | 'open' | 'closed' {
    return this.#wanted
  }

  /** False for a back end, and for a wrapper that does work as it opens. */
  get onlyOpensChildren(): boolean {
    return this.#steps.onlyOpensChildren?.() === true
  }

  closedError(): ClosedError {
    return new ClosedError(`The ${this.#member.store.traits.type} store is closed. Call open() to use it again.`)
  }

  checkOpen(): void {
    if (this.#wanted !== 'open') throw this.closedError()
  }

  /** Starts to open a store that was never opened, so that what comes to its gate next waits for that. */
  openIfNew(options: OpenOptions): void {
    if (this.#wanted === 'closed') throw this.closedError()
    if (this.#wanted === 'open') return
    if (!this.#member.subtree().every(({ lifecycle }) => lifecycle instanceof Lifecycle && lifecycle.#needsNoWait())) {
      this.ready(options).catch(ignore)
      return
    }
    this.#noteOpener(options)
    this.#openAtOnce()
  }

  /** Opens a store that was never opened, and waits until it is open. */
  async ready(options: OpenOptions): Promise<void> {
    if (this.#wanted === 'closed') throw this.closedError()
    // Other calls share this open, so one helper's abort must not fail it. A salvage is that helper's own work.
    const shared = options.salvage ? options : { ...options, signal: undefined }
    await abortable(this.#wanted === 'new' ? this.#member.store.open(shared) : this.#opening, options.signal)
    this.checkOpen()
  }

  async open(options: OpenOptions): Promise<void> {
    if (this.#closesAwaitingJobs > 0 && this.#isOwnJob(options)) throw this.closedError()
    const forParent = this.#member.parentsOpening > 0
    this.#noteOpener(options)
    if (this.#wanted !== 'open') return this.#startOpen(options, tokenOf(options))
    await this.#opening
    const { readOnly } = this.#member
    // A wrapper that was opened read-only refuses writes itself, so its child may be open either way.
    if (!forParent && (options.readOnly ?? readOnly) !== readOnly) {
      const how = readOnly ? 'read-only' : 'for writing'
      throw new InvalidArgumentError(`The ${this.#member.store.traits.type} store is open ${how}. Close it first.`)
    }
    const same = readOnly || options.readOnly ? { ...options, readOnly } : options
    if (this.#isOpen) await this.#member.gate.count(() => this.#steps.reopen?.(same))
  }

  /** Calls the store's `close`, which takes no options, on behalf of whoever has these. */
  closeWith(options: CallOptions | undefined): Promise<void> {
    this.#closeOptions = options
    return this.#member.store.close()
  }

  async close(): Promise<void> {
    const options = this.#closeOptions
    this.#closeOptions = undefined
    // A job that closes a store under its own lock is the only one there, and cannot wait for itself.
    const byOwnJob = this.#isOwnJob(options)
    if (byOwnJob && this.#closesAwaitingJobs > 0) return
    this.openedByApp = false
    this.#want('closed')

    const caller = tokenOf(options)
    const jobs = byOwnJob ? [] : abortMaintenance(this.#member, this.closedError())
    if (!byOwnJob) this.#closesAwaitingJobs++
    return this.#atGate(new ClosingToken(caller), async () => {
      await Promise.all(jobs)
      if (!byOwnJob) this.#closesAwaitingJobs--
      // A caller that holds a lock may be what those writes are waiting for.
      if (!caller) await this.#member.writesToShared?.drain()
      await this.#shut(options)
    })
  }

  #want(state: Lifecycle['wanted']): void {
    this.#wanted = state
    this.#member.description = undefined
    this.#member.noteWanted()
  }

  #noteOpener(options: OpenOptions): void {
    if (this.#member.parentsOpening > 0) return
    const top = this.#wanted === 'new' ? this.#member.foundThrough?.deref()?.lifecycle : undefined
    if (top && top.wanted !== 'closed') return top.openIfNew(options)
    this.openedByApp = true
    this.#member.noteSharing()
  }

  #needsNoWait(): boolean {
    if (this.#wanted !== 'new') return this.#wanted === 'open' && this.#isOpen
    return this.onlyOpensChildren && !this.#member.gate.isHeld && this.#steps.needsNoReview?.() !== false
  }

  /**
   * Opens a wrapper over open stores synchronously, within its first call. That call then keeps its place among the
   * other calls on those stores.
   */
  #openAtOnce(): void {
    if (this.#wanted !== 'new') return
    this.#want('open')
    this.#isOpen = true
    this.#member.readOnly = false
    this.#opening = Promise.resolve()
    this.#steps.openedAtOnce?.()
    this.#member.gate.refuse(undefined)
    for (const child of this.#member.children) {
      child.holdFor(this.#member)
      if (child.lifecycle instanceof Lifecycle) child.lifecycle.#openAtOnce()
    }
  }

  #isOwnJob(options: CallOptions | undefined): boolean {
    return JobToken.of(options)?.covers(this.#member) ?? false
  }

  async #shut(options: CallOptions | undefined): Promise<void> {
    const { gate } = this.#member
    // Whoever bears a token is still let in, up to the moment of the refusal.
    for (let drained = gate.drain(); drained; drained = gate.drain()) await drained
    gate.refuse(() => this.closedError())
    if (!this.#isOpen) return
    this.#isOpen = false
    const closers = [...this.closers]
    this.closers.clear()
    await Promise.allSettled(closers.map(attempt))
    await this.#steps.close(options)
  }

  #startOpen(given: OpenOptions, caller: LockToken | undefined): Promise<void> {
    const { gate } = this.#member
    const before = this.#wanted
    this.#want('open')
    const opening: Promise<void> = this.#atGate(new LockToken(caller), async () => {
      try {
        this.#member.readOnly = given.readOnly === true
        await this.#steps.open(given.readOnly ? { ...given, createIfMissing: false, salvage: false } : given)
      } catch (error) {
        // The calls that waited for the open share its error.
        gate.refuse(() => error)
        if (this.#opening === opening && this.#wanted === 'open') {
          this.#want(before)
          this.openedByApp = false
        }
        throw error
      }
      this.#isOpen = true
      gate.refuse(undefined)
    })
    return (this.#opening = opening)
  }

  async #atGate(token: LockToken, step: () => Promise<void>): Promise<void> {
    await this.#member.gate.hold(token)
    try {
      // `_open` and `_close` may call the stores beneath without the options of the job that they run for.
      await (token.parent ? runInContext(token.parent, step) : step())
    } finally {
      token.live = false
      this.#member.gate.release(token)
    }
  }
}

/** Aborts the jobs on a store, and on the stores beneath that will close with it. Returns their ends. */
function abortMaintenance(top: Member, reason: unknown): Promise<void>[] {
  return [...top.closingWith()]
    .flatMap((member) => [...member.maintenance])
    .map((maintenance) => {
      maintenance.abort(reason)
      return maintenance.ended
    })
}
