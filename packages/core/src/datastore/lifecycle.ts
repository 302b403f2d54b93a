import { abortable } from '../async/abort.js'
import { type Awaitable, type Deferred, attempt, deferred, ignore } from '../async/promises.js'
import { ClosedError } from '../errors.js'
import { JobPass } from '../lock/lock.js'
import { type Caller, Pass, passOf } from '../lock/pass.js'
import type { Member } from '../stack/member.js'
import type { CallOptions, OpenOptions } from './datastore.js'

/** What opening and closing mean for one kind of store. */
export interface LifecycleSteps {
  open(options: OpenOptions): Awaitable<void>
  /** `open` was called on a store that is open. */
  reopen?(options: OpenOptions): Awaitable<void>
  close(options: CallOptions | undefined): Awaitable<void>
}

/** Lets jobs in, since `close` waits for them and they may have to tidy up. */
class ClosingPass extends Pass {
  override admits(caller: Caller): boolean {
    return (caller.given ?? caller.context) !== undefined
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
  /** The state once the opens and closes asked for so far have run. */
  #wanted: 'new' | 'open' | 'closed' = 'new'
  #isOpen = false
  #opening: Promise<void> = Promise.resolve()
  #closing: Promise<void> = Promise.resolve()
  /** An automatic open that has its place at the gate, and waits for a subclass's `open` to call `super`. */
  #reserved: Deferred<OpenOptions> | undefined
  #closeOptions: CallOptions | undefined

  constructor(member: Member, steps: LifecycleSteps) {
    this.#member = member
    this.#steps = steps
    member.gate.refuse(() => this.closedError())
    member.gate.onKnock = (options) => {
      if (this.#wanted === 'new') this.#openUnasked({}).catch(ignore)
      else if (!passOf(options)) this.checkOpen()
    }
  }

  get isOpen(): boolean {
    return this.#isOpen
  }

  closedError(): ClosedError {
    return new ClosedError(`The ${this.#member.store.traits.type} store is closed. Call open() to use it again.`)
  }

  checkOpen(): void {
    if (this.#wanted !== 'open') throw this.closedError()
  }

  /** Opens a store that was never opened, and waits until it is open. */
  async ready(options: OpenOptions): Promise<void> {
    if (this.#wanted === 'closed') throw this.closedError()
    await abortable(this.#wanted === 'new' ? this.#openUnasked(options) : this.#opening, options.signal)
    this.checkOpen()
  }

  async open(options: OpenOptions): Promise<void> {
    if (this.#member.parentsOpening === 0) this.openedByApp = true
    if (this.#reserved) {
      this.#reserved.resolve(options)
      this.#reserved = undefined
      return this.#opening
    }
    if (this.#wanted !== 'open') return this.#startOpen(options, passOf(options))
    await this.#opening
    if (this.#steps.reopen && this.#isOpen) await this.#member.gate.count(() => this.#steps.reopen?.(options))
  }

  /** Calls the store's `close`, which takes no options, on behalf of whoever has these. */
  closeWith(options: CallOptions | undefined): Promise<void> {
    this.#closeOptions = options
    return this.#member.store.close()
  }

  async close(): Promise<void> {
    const options = this.#closeOptions
    this.#closeOptions = undefined
    this.openedByApp = false
    if (this.#wanted === 'closed') return this.#closing.catch(ignore)
    this.#wanted = 'closed'

    // A job that closes a store under its own lock is the only one there, and cannot wait for itself.
    const byOwnJob = JobPass.of(options)?.covers(this.#member) ?? false
    const maintenance = byOwnJob ? [] : abortMaintenance(this.#member, this.closedError())
    const { gate } = this.#member
    this.#closing = this.#atGate(new ClosingPass(passOf(options)), async () => {
      await Promise.all(maintenance)
      await gate.drain()
      gate.refuse(() => this.closedError())
      if (!this.#isOpen) return
      this.#isOpen = false
      const closers = [...this.closers]
      this.closers.clear()
      await Promise.allSettled(closers.map(attempt))
      await this.#steps.close(options)
    })
    return this.#closing
  }

  /** Goes through the public `open`, so that a subclass's override runs. */
  async #openUnasked(options: OpenOptions): Promise<void> {
    const reserved = (this.#reserved = deferred())
    const opening = this.#startOpen(reserved.promise, passOf(options))
    opening.catch(ignore)
    await attempt(() => this.#member.store.open(options)).then(() => {
      reserved.resolve(options)
    }, reserved.reject)
    if (this.#reserved === reserved) this.#reserved = undefined
    return opening
  }

  #startOpen(options: Awaitable<OpenOptions>, caller: Pass | undefined): Promise<void> {
    const { gate } = this.#member
    const before = this.#wanted
    this.#wanted = 'open'
    const opening = this.#atGate(new Pass(caller), async () => {
      try {
        await this.#steps.open(await options)
      } catch (error) {
        // The calls that waited for this open share its error.
        gate.refuse(() => error)
        if (this.#opening === opening && this.#wanted === 'open') {
          this.#wanted = before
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
      await step()
    } finally {
      pass.live = false
      this.#member.gate.release(pass)
    }
  }
}

/** Aborts the jobs on a store, and on the children that will close with it. Returns their ends. */
function abortMaintenance(member: Member, reason: unknown): Promise<void>[] {
  const ends = [...member.maintenance].map((maintenance) => {
    maintenance.abort(reason)
    return maintenance.ended
  })
  for (const child of new Set(member.children)) {
    if (child.isOpenOnlyFor(member)) ends.push(...abortMaintenance(child, reason))
  }
  return ends
}
