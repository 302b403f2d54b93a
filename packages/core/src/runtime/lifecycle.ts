import pDefer, { type DeferredPromise } from 'p-defer'
import { runInContext } from '#platform'
import { abortable } from '../async/abort.js'
import { type Awaitable, attempt, ignore } from '../async/promises.js'
import type { CallOptions, OpenOptions } from '../contract/datastore.js'
import { ClosedError, InvalidArgumentError } from '../contract/errors.js'
import { JobPass } from './lock/lock.js'
import { type Caller, Pass, passOf } from './lock/pass.js'
import type { Member } from './stack/member.js'

/** What opening and closing mean for one kind of store. */
export interface LifecycleSteps {
  open(options: OpenOptions): Awaitable<void>
  /** `open` was called on a store that is open. */
  reopen?(options: OpenOptions): Awaitable<void>
  close(options: CallOptions | undefined): Awaitable<void>
  /** True if `open` does nothing but open the children. */
  onlyOpensChildren?(): boolean
}

/** Lets jobs in, since `close` waits for them and they may have to tidy up. */
class ClosingPass extends Pass {
  override admits(caller: Caller): boolean {
    return (caller.given ?? caller.context) !== undefined
  }

  /** The jobs that `close` waits for are those that it has aborted. */
  override yieldsTo(other: Pass): boolean {
    for (let pass: Pass | undefined = other; pass; pass = pass.parent) {
      if (pass instanceof JobPass && pass.live && pass.signal.aborted) return true
    }
    return super.yieldsTo(other)
  }
}

/** Opens and closes one store. Both take their turn at its gate, so they are in order with the calls around them. */
export class Lifecycle {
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
    member.gate.onKnock = (options) => {
      if (this.#wanted === 'new') this.knock({ createIfMissing: (options as OpenOptions | undefined)?.createIfMissing })
      else if (!passOf(options)) this.checkOpen()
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
  knock(options: OpenOptions): void {
    if (this.#wanted === 'closed') throw this.closedError()
    if (this.#wanted === 'open') return
    if (!this.#member.subtree().every(({ lifecycle }) => lifecycle && lifecycle.#needsNoWait())) {
      this.ready(options).catch(ignore)
      return
    }
    this.#openAtOnce()
    this.#noteOpener()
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
    this.#noteOpener()
    if (this.#wanted !== 'open') return this.#startOpen(options, passOf(options))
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

    const caller = passOf(options)
    const jobs = byOwnJob ? [] : abortMaintenance(this.#member, this.closedError())
    if (!byOwnJob) this.#closesAwaitingJobs++
    return this.#atGate(new ClosingPass(caller), async () => {
      await Promise.all(jobs)
      if (!byOwnJob) this.#closesAwaitingJobs--
      // A caller that holds a lock may be what those writes are waiting for.
      if (!caller) await this.#member.writesToShared?.drain()
      await this.#shut(options)
    })
  }

  #want(state: Lifecycle['wanted']): void {
    this.#wanted = state
    this.#member.noteWanted()
  }

  #noteOpener(): void {
    if (this.#member.parentsOpening > 0) return
    this.openedByApp = true
    this.#member.noteSharing()
  }

  #needsNoWait(): boolean {
    if (this.#wanted !== 'new') return this.#wanted === 'open' && this.#isOpen
    return this.onlyOpensChildren && !this.#member.gate.isHeld
  }

  /** A view of open stores opens within its first call, which so keeps its place among the calls on those. */
  #openAtOnce(): void {
    if (this.#wanted !== 'new') return
    this.#want('open')
    this.#isOpen = true
    this.#member.readOnly = false
    this.#opening = Promise.resolve()
    this.#member.gate.refuse(undefined)
    for (const child of this.#member.children) {
      child.holdFor(this.#member)
      if (child.lifecycle) child.lifecycle.#openAtOnce()
    }
  }

  #isOwnJob(options: CallOptions | undefined): boolean {
    return JobPass.of(options)?.covers(this.#member) ?? false
  }

  async #shut(options: CallOptions | undefined): Promise<void> {
    const { gate } = this.#member
    // Whoever bears a pass is still let in, up to the moment of the refusal.
    for (let drained = gate.drain(); drained; drained = gate.drain()) await drained
    gate.refuse(() => this.closedError())
    if (!this.#isOpen) return
    this.#isOpen = false
    const closers = [...this.closers]
    this.closers.clear()
    await Promise.allSettled(closers.map(attempt))
    await this.#steps.close(options)
  }

  #startOpen(given: OpenOptions, caller: Pass | undefined): Promise<void> {
    const { gate } = this.#member
    const before = this.#wanted
    this.#want('open')
    const opening: Promise<void> = this.#atGate(new Pass(caller), async () => {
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

  async #atGate(pass: Pass, step: () => Promise<void>): Promise<void> {
    await this.#member.gate.hold(pass)
    try {
      // `_open` and `_close` may call the stores beneath without the options of the job that they run for.
      await (pass.parent ? runInContext(pass.parent, step) : step())
    } finally {
      pass.live = false
      this.#member.gate.release(pass)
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
