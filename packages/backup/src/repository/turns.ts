import pDefer, { type DeferredPromise } from 'p-defer'
import { type Datastore, IOError, InvalidArgumentError, LockedError } from '#core'
import { abortable, sleep, stackOf } from '#kit'

/** How long a process goes on using the store before it lets others in, and how long it then stays away. */
const TURN_MS = 400
const PAUSE_MS = 25
const POLL_MS = 5
/** Calls that follow each other this closely share a turn. */
const IDLE_MS = 10
const PATIENCE_MS = 60_000

export interface Use {
  signal: AbortSignal | undefined
  /** The store is opened read-only, if it cannot be opened otherwise. */
  onlyReads?: boolean | undefined
  creates?: boolean | undefined
}

interface Turn {
  users: number
  opening: AbortController
  opened: Promise<void>
  /** A `brief` turn ends within a moment, and a `lasting` one only when the repository closes. */
  state: 'opening' | 'brief' | 'lasting' | 'ending'
  /** No new user may join it after this time. */
  until: number
  idle?: NodeJS.Timeout
  ended: DeferredPromise<void>
}

/**
 * Opens a repository's store for whoever needs it. A turn is the time from one open to its close. A folder that admits
 * one process at a time gets brief turns, so that a follower, a restore and a listing can all run at once.
 */
export class Turns {
  readonly #store: Datastore
  readonly #isLocked: boolean
  #turn: Turn | undefined

  constructor(store: Datastore) {
    this.#store = store
    this.#isLocked = stackOf(store).layers.some(
      ({ isBackEnd, remote, shared, route }) => isBackEnd && !remote && !shared && route.store.traits.durable,
    )
  }

  /** `work` must not wait for another use, which may be in a later turn. */
  async use<T>(use: Use, work: (store: Datastore) => Promise<T>): Promise<T> {
    const { signal } = use
    for (
      let turn = this.#turn;
      turn && (turn.state === 'opening' || performance.now() > turn.until);
      turn = this.#turn
    ) {
      // Another use may open the store in a way that fails where this one's would not, so its error is not shared.
      if (turn.state !== 'opening') this.#endIfFree(turn, PAUSE_MS)
      await abortable(turn.state === 'opening' ? turn.opened.catch(() => {}) : turn.ended.promise, signal)
    }
    signal?.throwIfAborted()
    const turn = (this.#turn ??= this.#begin(use))
    turn.users++
    clearTimeout(turn.idle)
    try {
      await abortable(turn.opened, signal)
      return await work(this.#store)
    } finally {
      turn.users--
      if (turn.state === 'opening') this.#endIfFree(turn, 0)
      else if (performance.now() > turn.until) this.#endIfFree(turn, PAUSE_MS)
      else if (turn.state === 'brief' && turn.users === 0)
        turn.idle = setTimeout(() => this.#endIfFree(turn, 0), IDLE_MS)
    }
  }

  /** Lets go of a folder now, unless it is in use. With `always`, it closes any other store too. */
  async release(always = false): Promise<void> {
    const turn = this.#turn
    if (!turn || turn.users > 0 || (turn.state === 'lasting' && !always)) return
    const hasOpened = !turn.opening.signal.aborted
    this.#endIfFree(turn, 0)
    // A server that does not answer must not hold up a call that was aborted.
    if (hasOpened) await turn.ended.promise
  }

  #begin(use: Use): Turn {
    const opening = new AbortController()
    const opened = this.#open({ ...use, signal: opening.signal }).then(
      ({ readOnly }) => {
        if (turn.state !== 'opening') return
        turn.state = this.#isLocked || readOnly ? 'brief' : 'lasting'
        if (turn.state === 'brief') turn.until = performance.now() + TURN_MS
      },
      (error: unknown) => {
        if (turn.state === 'opening') Object.assign(turn, { state: 'brief', until: 0 })
        throw error
      },
    )
    const turn: Turn = { users: 0, opening, opened, state: 'opening', until: Infinity, ended: pDefer() }
    return turn
  }

  #endIfFree(turn: Turn, pauseMs: number): void {
    if (turn.users > 0 || turn.state === 'ending') return
    if (turn.state === 'opening') turn.opening.abort()
    turn.state = 'ending'
    turn.until = 0
    clearTimeout(turn.idle)
    // Every write that matters was synced by itself, so a failure to close loses nothing.
    void turn.opened
      .then(() => this.#store.close())
      .then(() => sleep(pauseMs, undefined))
      .catch(() => {})
      .then(() => {
        this.#turn = undefined
        turn.ended.resolve()
      })
  }

  async #open({ signal, onlyReads, creates = false }: Use): Promise<{ readOnly: true | undefined }> {
    const patientUntil = performance.now() + PATIENCE_MS
    for (let readOnly: true | undefined; ;) {
      try {
        await this.#store.open({ signal, readOnly, createIfMissing: creates })
        return { readOnly }
      } catch (error) {
        signal?.throwIfAborted()
        if (error instanceof LockedError && performance.now() < patientUntil) await sleep(POLL_MS, signal)
        else if (error instanceof IOError && !error.transient && onlyReads && !readOnly) readOnly = true
        else throw error instanceof InvalidArgumentError && !creates ? missing(error) : error
      }
    }
  }
}

function missing(cause: Error): IOError {
  return new IOError(
    'The backup repository is not there. If it lies on another disk, mount that disk. To begin a new repository, ' +
      `run cairnstore init, or call init(). ${cause.message}`,
    { cause },
  )
}
