import { isDeepStrictEqual } from 'node:util'
import pDefer, { type DeferredPromise } from 'p-defer'
import { type CallOptions, ClosedError, WrappingDatastore, exclusive } from '#core'
import { declaredIndexes } from '#indexes'
import { abortable, asRead, keepLockContext, pause, quote, runOutsideContext } from '#kit'
import type { Holder } from './holder.js'
import { type Call, METHODS } from './methods.js'
import { DECLARE, type Reply, type Request } from './protocol.js'

/** Where all calls wait, in order, while one process has the stack's traffic held. Jobs that are running go on. */
export class Door {
  /** How many have asked to hold it. While none has, calls go straight to the stack. */
  holds = 0
  readonly #gate = new WrappingDatastore([], { type: 'shared' })

  pass<T>(options: CallOptions, start: () => Promise<T>): Promise<T> {
    if (this.holds === 0) return start()
    // Only starting the request counts as a call at the gate, so that a hold does not wait for a whole job.
    return new Promise(
      (resolve, reject) => void asRead(this.#gate, [], options, () => void start().then(resolve, reject)).catch(reject),
    )
  }

  hold(options: CallOptions, fn: (options: CallOptions) => Promise<never>): Promise<never> {
    this.holds++
    return pause(this.#gate, options, () => fn(options)).finally(() => this.holds--)
  }
}

/** What a request has opened, which lasts until the guest ends it or goes. */
interface Opened {
  controller: AbortController
  lasts: boolean
  value?: unknown
}

/** A hold that was granted. Its calls run under its lock, so that a scan which began before it passes too. */
interface Hold {
  options: CallOptions
  resume: <T>(fn: () => T) => T
}

/** Runs one guest's requests, each in the order of its coming, and ends all that it opened when it goes. */
export class Session {
  readonly #holder: Holder
  readonly #reply: (reply: Reply) => void
  readonly #opened = new Map<number, Opened>()
  /** The calls that nothing aborts, for the guest must learn how they ended. */
  #finishing = 0
  #declared: CallOptions | undefined
  #ended: DeferredPromise<void> | undefined

  constructor(holder: Holder, reply: (reply: Reply) => void) {
    this.#holder = holder
    this.#reply = reply
  }

  get hasOpen(): boolean {
    return this.#opened.size > 0
  }

  /** Throws for a request that is not one. */
  receive([id, name, args, holdId, abortable]: Request): void {
    if (this.#ended) return
    if (name === undefined) return this.#close(id)
    if (name === DECLARE && Array.isArray(args)) return this.#declare(args as string[])
    const method = name === 'hold' ? HOLD : Object.hasOwn(METHODS, name) && METHODS[name as keyof typeof METHODS]
    if (!method || !Array.isArray(args)) throw new Error(`it asks for ${quote(String(name))}`)
    const opened: Opened | undefined =
      abortable || method.lasts ? { controller: new AbortController(), lasts: method.lasts } : undefined
    if (opened) this.#opened.set(id, opened)
    if (!method.lasts) this.#finishing++
    const answer = (kind: 'result' | 'error', value: unknown): void => {
      if (opened && (kind === 'error' || opened.value === undefined)) this.#close(id)
      // What was cut short by our own end goes unanswered, so that the guest asks the next holder.
      const isCutShort = this.#ended && (method.lasts || (kind === 'error' && 'reads' in method))
      if (!isCutShort) this.#reply([id, kind, value])
      if (!method.lasts && --this.#finishing === 0) this.#ended?.resolve()
    }
    this.#run(id, opened, holdId, (call) =>
      (method.run as (...all: unknown[]) => Promise<unknown>)(call, ...args),
    ).then(
      (result) => answer('result', result),
      (error) => answer('error', error),
    )
  }

  /** Begins nothing more, and resolves once the short calls that it has begun are answered. */
  end(): Promise<void> {
    this.#ended ??= pDefer()
    for (const [id, opened] of this.#opened) if (opened.lasts) this.#close(id)
    if (this.#finishing === 0) this.#ended.resolve()
    return this.#ended.promise
  }

  /** Notes the guest's indexes. If they equal the holder's, its calls carry no extra option, and can share batches. */
  #declare(indexes: string[]): void {
    const own = declaredIndexes(this.#holder.stack).spellings
    this.#declared = isDeepStrictEqual(indexes, own) ? undefined : { declaredIndexes: indexes }
  }

  #run(
    id: number,
    opened: Opened | undefined,
    holdId: number | undefined,
    run: (call: Call) => Promise<unknown>,
  ): Promise<unknown> {
    const signal = opened?.controller.signal
    try {
      const hold = holdId === undefined ? undefined : this.#valueOf<Hold>(holdId)
      const call: Call = {
        holder: this.#holder,
        options: hold || signal || this.#declared ? { ...hold?.options, ...this.#declared, signal } : {},
        note: (note) => this.#reply([id, 'note', note]),
        keep: (value) => opened && (opened.value = value),
        kept: this.#valueOf,
      }
      const start = async (): Promise<unknown> => run(call)
      return hold ? hold.resume(start) : runOutsideContext(() => this.#holder.door.pass(call.options, start))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  readonly #valueOf = <T>(id: number): T => {
    const value = this.#opened.get(id)?.value
    if (value !== undefined) return value as T
    throw new ClosedError(
      `The lock, scan or snapshot that this call belongs to has ended in ${this.#holder.directory}.`,
    )
  }

  #close(id: number): void {
    this.#opened.get(id)?.controller.abort()
    this.#opened.delete(id)
  }
}

const HOLD = {
  lasts: true,
  /** Resolves once it is granted. It lasts until its signal aborts. */
  run({ holder, options, keep }: Call, kind: 'exclusive' | 'traffic'): Promise<void> {
    const granted = pDefer<void>()
    const stay = (given: CallOptions): Promise<never> => {
      const own = kind === 'traffic' ? { ...given, readAt: Date.now() } : given
      keep({ options: own, resume: keepLockContext() } satisfies Hold)
      granted.resolve()
      // The holder's own calls may be all that its process is waiting for.
      const alive = setInterval(() => {}, 2 ** 30)
      return abortable(new Promise<never>(() => {}), given.signal).finally(() => clearInterval(alive))
    }
    const held = kind === 'exclusive' ? exclusive(holder.stack, stay, options) : holder.door.hold(options, stay)
    return Promise.race([granted.promise, held])
  },
}
