import pDefer, { type DeferredPromise } from 'p-defer'
import { type CallOptions, IOError } from '#core'
import { abortable, bindContext, onAbort } from '#kit'
import type { Note, Peer, PeerListener, Reply } from './protocol.js'

/** How many short calls may be with the holder at once, and with how many bytes. It bounds what the holder buffers. */
const WINDOW_CALLS = 256
const WINDOW_BYTES = 32 * 1024 * 1024

/** A lock, scan or snapshot in the holder. It is gone once the connection of its `epoch` is. */
export interface Handle {
  id: number
  epoch: number
}

export type Opened<T> = Handle & { first: T; end: () => void }

export interface Asking extends CallOptions {
  /** The call changes something, so it cannot be repeated after the holder dies: it may already have run. */
  writes?: boolean
  /** A short call's share of the window. Other requests may stay unanswered for ever, and take none. */
  bytes?: number
  /** The handle, such as a snapshot, that the call depends on. */
  within?: Handle | undefined
  /** A hold on traffic only helps a transaction along, so its calls go on without it. */
  hold?: (Handle & { kind: 'exclusive' | 'traffic' }) | undefined
  /** An abort is passed on, but the call settles only once the holder has stopped. */
  awaitsAbort?: boolean
  onNote?: ((note: Note) => void) | undefined
}

interface Pending {
  id: number
  asking: Asking
  send: () => void
  resolve: (value: unknown) => void
  reject: (reason: unknown) => void
}

/** The error of a call whose handle was lost with its holder. A scan catches it and resumes at the next holder. */
export class HandleLost extends IOError {}

/** Sends a process's requests, in order, to whichever holder there is, and asks the next for what is safe to repeat. */
export class Caller implements PeerListener {
  /** How many peers have been lost. */
  epoch = 0
  readonly #reach: (isTakeover: boolean) => Promise<void>
  readonly #sent = new Map<number, Pending>()
  /** What hears the notes of requests and of handles. */
  readonly #listeners = new Map<number, (note: Note) => void>()
  #unsent: Pending[] = []
  #nextUnsent = 0
  #peer: Peer | undefined
  #isLocal = false
  #reaching: Promise<void> | undefined
  #lastId = 0
  #calls = 0
  #bytes = 0
  #idle: DeferredPromise<void> | undefined

  /** @param reach - Finds a peer, and gives it to `attach`. */
  constructor(reach: (isTakeover: boolean) => Promise<void>) {
    this.#reach = reach
  }

  /** A local peer takes any number of calls at once. */
  attach(peer: Peer, isLocal: boolean): void {
    peer.listener = this
    this.#peer = peer
    this.#isLocal = isLocal
    peer.keepAlive(this.#sent.size > 0)
    this.#pump()
  }

  ask<T>(method: string, args: unknown[], asking: Asking): Promise<T> {
    return this.#ask(++this.#lastId, method, args, asking, false)
  }

  /** Asks for something that lasts. Its notes are heard, and its signal ends it, until `end`. */
  async open<T>(method: string, args: unknown[], asking: Asking): Promise<Opened<T>> {
    const id = ++this.#lastId
    const [first, epoch] = await this.#ask<[T, number]>(id, method, args, asking, true)
    const end = (): void => {
      stopListening()
      this.#listeners.delete(id)
      if (epoch === this.epoch) this.#peer?.send([id])
    }
    let stopListening = (): void => {}
    stopListening = onAbort(asking.signal, end)
    return { id, epoch, first, end }
  }

  /** Lets the short calls finish, and fails the rest. */
  async close(reason: Error, stopReaching: () => void): Promise<void> {
    const isShort = ({ asking }: Pending): boolean => asking.bytes !== undefined
    // A takeover that has to wait for a lock may never end.
    const timer = setInterval(() => this.#reaching && stopReaching(), 2000)
    while ([...this.#sent.values(), ...this.#waiting()].some(isShort)) await (this.#idle = pDefer()).promise
    clearInterval(timer)
    stopReaching()
    await this.#reaching
    const peer = this.#peer
    this.#peer = undefined
    this.epoch++
    for (const pending of [...this.#sent.values(), ...this.#takeWaiting()]) this.#settle(pending, 'error', reason)
    if (peer) peer.listener = undefined
    await peer?.close()
  }

  onReply([id, kind, value]: Reply): void {
    if (kind === 'note') return this.#listeners.get(id)?.(value as Note)
    const pending = this.#sent.get(id)
    if (!pending) return
    this.#settle(pending, kind, value)
    this.#pump()
  }

  onEnd(error: Error | undefined, unwritten?: ReadonlySet<number>): void {
    this.#peer = undefined
    this.epoch++
    const again: Pending[] = []
    for (const pending of [...this.#sent.values()]) {
      const { writes, signal } = pending.asking
      if (error && !(error instanceof IOError && error.transient)) this.#settle(pending, 'error', error)
      else if (error && writes && !unwritten?.has(pending.id)) this.#settle(pending, 'error', mayHaveRun(error))
      else if (signal?.aborted) this.#settle(pending, 'error', signal.reason)
      else again.push(this.#unsend(pending))
    }
    this.#unsent = [...again, ...this.#takeWaiting()]
    // Look for a holder at once, since other processes may be waiting for one. After a protocol error, wait for the
    // next call instead.
    if (!error || error instanceof IOError) this.#findPeer(true)
    this.#pump()
  }

  #ask<T>(id: number, method: string, args: unknown[], asking: Asking, opens: boolean): Promise<T> {
    const { signal, onNote } = asking
    if (onNote) this.#listeners.set(id, onNote)
    const answer = new Promise<T>((resolve, reject) => {
      const done = (value: unknown): void => resolve((opens ? [value, this.epoch] : value) as T)
      // It may have to wait, and then reach a stack in this process, which must see its own caller's context.
      const send = bindContext(() => this.#send(id, method, args, asking))
      this.#unsent.push({ id, asking, send, resolve: done, reject })
    })
    this.#pump()
    if (!signal && !onNote) return answer
    const stopListening = onAbort(signal, () => (opens || this.#sent.has(id)) && this.#peer?.send([id]))
    const forget = (): void => void (stopListening(), this.#listeners.delete(id))
    const settled = asking.awaitsAbort && this.#sent.has(id) ? answer : abortable(answer, signal)
    settled.then(opens ? stopListening : forget, forget)
    return settled
  }

  #pump(): void {
    for (let pending; (pending = this.#unsent[this.#nextUnsent]);) {
      const { id, asking } = pending
      const { signal, within, hold, bytes } = asking
      const isLost =
        (within && within.epoch !== this.epoch) || (hold?.kind === 'exclusive' && hold.epoch !== this.epoch)
      if (!isLost && !signal?.aborted) {
        if (!this.#peer) return this.#findPeer(false)
        const isFull = this.#calls >= WINDOW_CALLS || (this.#calls > 0 && this.#bytes + (bytes ?? 0) > WINDOW_BYTES)
        if (isFull && !this.#isLocal) return
      }
      // Cut now and then, since shifting each would be quadratic.
      if (++this.#nextUnsent * 2 >= this.#unsent.length) this.#unsent = this.#takeWaiting()
      if (signal?.aborted || isLost) {
        this.#settle(pending, 'error', signal?.aborted ? signal.reason : handleLost())
        continue
      }
      if (this.#sent.set(id, pending).size === 1) this.#peer?.keepAlive(true)
      if (bytes !== undefined) this.#calls++
      this.#bytes += bytes ?? 0
      pending.send()
    }
  }

  #send(id: number, method: string, args: unknown[], { hold, signal }: Asking): void {
    this.#peer?.send([id, method, args, hold?.epoch === this.epoch ? hold.id : undefined, signal !== undefined])
  }

  #findPeer(isTakeover: boolean): void {
    this.#reaching ??= this.#reach(isTakeover).then(
      () => {
        this.#reaching = undefined
        this.#pump()
      },
      (error: unknown) => {
        this.#reaching = undefined
        for (const pending of this.#takeWaiting()) this.#settle(pending, 'error', error)
      },
    )
  }

  #waiting(): Pending[] {
    return this.#unsent.slice(this.#nextUnsent)
  }

  #takeWaiting(): Pending[] {
    const waiting = this.#waiting()
    this.#unsent = []
    this.#nextUnsent = 0
    return waiting
  }

  #unsend(pending: Pending): Pending {
    if (!this.#sent.delete(pending.id)) return pending
    if (pending.asking.bytes !== undefined) this.#calls--
    this.#bytes -= pending.asking.bytes ?? 0
    if (this.#sent.size === 0) this.#peer?.keepAlive(false)
    return pending
  }

  #settle(pending: Pending, kind: 'result' | 'error', value: unknown): void {
    const { signal } = this.#unsend(pending).asking
    if (kind === 'result') pending.resolve(value)
    else pending.reject(signal?.aborted ? signal.reason : value)
    if (this.#calls === 0) this.#idle?.resolve()
  }
}

function mayHaveRun(cause: Error): IOError {
  return new IOError(`${cause.message} The call may or may not have taken effect.`, { cause, transient: true })
}

function handleLost(): HandleLost {
  const message = 'The lock, snapshot or stream that this call belongs to ended when this process lost its holder.'
  return new HandleLost(message, { transient: true, unapplied: true })
}
