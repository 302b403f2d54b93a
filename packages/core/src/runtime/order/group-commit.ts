import pDefer, { type DeferredPromise } from 'p-defer'
import { afterTick, bindContext, runInEmptyContext } from '#platform'
import { type Awaitable, attempt, ignore } from '../../async/promises.js'
import type { CallOptions } from '../../contract/datastore.js'

/** Writes that are committed as one. */
export interface Group<Write> {
  /** Settles when the write has been committed. */
  add(write: Write): Promise<void>
  /** Runs in no caller's async context. Never rejects: a failure goes to the writes. */
  commit(): Promise<void>
  /** True if it is not worth waiting for the rest of this tick's writes. */
  isReady?(): boolean
}

interface Turn<Write> {
  work: Group<Write> | (() => Promise<void>)
  bytes: number
  next?: Turn<Write>
}

const GROUP_BYTES = 1024 * 1024

/** Joins the writes that wait at one time into groups of up to 1 MiB, and starts those in order. */
export class GroupCommit<Write> {
  readonly #newGroup: () => Group<Write>
  #free: number
  #first: Turn<Write> | undefined
  #last: Turn<Write> | undefined
  #scheduled = false

  /** @param concurrency - How many groups may be under way at once. */
  constructor(newGroup: () => Group<Write>, concurrency = 1) {
    this.#newGroup = newGroup
    this.#free = concurrency
  }

  add(write: Write, bytes: number): Promise<void> {
    const last = this.#last
    const turn =
      typeof last?.work === 'object' && last.bytes + bytes <= GROUP_BYTES ? last : this.#push(this.#newGroup())
    turn.bytes += bytes
    const committed = (turn.work as Group<Write>).add(write)
    this.#advance()
    return committed
  }

  /** Runs `task` in a group's place. With a concurrency of 1, that is after the earlier writes and before the later. */
  between<T>(task: () => Awaitable<T>): Promise<T> {
    const start = bindContext(() => attempt(task))
    return new Promise((resolve, reject) => {
      this.#push(() => start().then(resolve, reject))
      this.#advance()
    })
  }

  #push(work: Turn<Write>['work']): Turn<Write> {
    const turn = { work, bytes: 0 }
    if (this.#last) this.#last.next = turn
    this.#first ??= turn
    return (this.#last = turn)
  }

  /** By the end of the tick, the callers that one commit woke have all made their next write. */
  #advance(tickIsOver = false): void {
    for (let turn = this.#first; turn && this.#free > 0; turn = this.#first) {
      const { work, next } = turn
      if (typeof work === 'object' && !next && !tickIsOver && !work.isReady?.()) {
        if (!this.#scheduled) afterTick(this.#onTickOver)
        this.#scheduled = true
        return
      }
      this.#first = next
      if (!next) this.#last = undefined
      this.#free--
      void (typeof work === 'object' ? runInEmptyContext(() => work.commit()) : work()).then(this.#onDone)
    }
  }

  readonly #onTickOver = (): void => {
    this.#scheduled = false
    this.#advance(true)
  }

  readonly #onDone = (): void => {
    this.#free++
    this.#advance()
  }
}

/** A group that keeps its writes apart until it is sent, so that one which is aborted or refused fails no other. */
export class SplittingGroup<Write extends CallOptions> implements Group<Write> {
  readonly #waiting = new Map<Write, DeferredPromise<void>>()
  readonly #send: (writes: Write[]) => Awaitable<void>
  readonly #splitsOn: (error: unknown, writes: Write[], isPart: boolean) => Awaitable<boolean>

  /** @param splitsOn - Whether to send each half again, after a failure. `isPart`: these are such a half. */
  constructor(
    send: (writes: Write[]) => Awaitable<void>,
    splitsOn: (error: unknown, writes: Write[], isPart: boolean) => Awaitable<boolean>,
  ) {
    this.#send = send
    this.#splitsOn = splitsOn
  }

  add(write: Write): Promise<void> {
    const done = pDefer<void>()
    this.#waiting.set(write, done)
    return done.promise
  }

  async commit(): Promise<void> {
    await this.#commit([...this.#waiting.keys()], false)
    // Only the aborted writes are unsettled now. If one had been rejected earlier, a read that waited behind it could
    // have overtaken the writes before it.
    for (const [{ signal }, done] of this.#waiting) if (signal?.aborted) done.reject(signal.reason)
  }

  async #commit(all: Write[], isPart: boolean): Promise<void> {
    const writes = all.filter(({ signal }) => !signal?.aborted)
    try {
      if (writes.length > 0) await this.#send(writes)
      for (const write of writes) this.#waiting.get(write)?.resolve()
    } catch (error) {
      if (writes.length > 1 && (await attempt(() => this.#splitsOn(error, writes, isPart)).catch(ignore))) {
        await this.#commit(writes.slice(0, writes.length >> 1), true)
        return this.#commit(writes.slice(writes.length >> 1), true)
      }
      for (const write of writes) this.#waiting.get(write)?.reject(error)
    }
  }
}
