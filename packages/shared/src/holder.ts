import { randomUUID } from 'node:crypto'
import { type Socket, createServer } from 'node:net'
import { type Datastore, IOError, type OpenOptions } from '#core'
import type { FolderLock } from '#disk'
import { runInEmptyContext } from '#kit'
import { Channel } from './channel.js'
import { factsOfStack } from './facts.js'
import type { MeetingPlace } from './meeting-place.js'
import {
  GOODBYE,
  type HolderFacts,
  STEP_DOWN,
  type Peer,
  type PeerListener,
  type Reply,
  type Request,
} from './protocol.js'
import { Door, Session } from './session.js'
import { Tenure } from './tenure.js'
import { encodeError } from './wire-errors.js'

export interface HolderSettings {
  /** Gives a stack that is not open. */
  build(): Datastore
  guestTimeoutMs: number
  isCommand: boolean
  /** It is a command that runs for ever. It takes over when no app does, and lets go for the next. */
  standsIn?: boolean | undefined
  /** Another process has become the holder, or is to, so this one's stack is about to close. */
  onDeposed(): void
}

const CHECKS_PER_TIMEOUT = 4
/**
 * How long a guest has to read the holder's last messages. A guest that writes to a closed socket loses what it has not
 * read.
 */
const LINGER_MS = 1000

interface Guest {
  session: Session
  channel: Channel<Reply>
  /** How many checks have passed since the guest was last heard. A clock would blame it for the holder's own stalls. */
  silence: number
}

/** Has the stack open, and serves it to guests and, as a `Peer`, to its own process. */
export class Holder implements Peer {
  facts!: HolderFacts
  listener: PeerListener | undefined
  readonly stack: Datastore
  readonly door = new Door()
  readonly #place: MeetingPlace
  readonly #settings: HolderSettings
  readonly #tenure: Tenure | undefined
  readonly #server = createServer((socket) => this.#accept(socket)).unref()
  /** Every connection. One that arrives while the stack is opening or closing has no `Guest`, and only waits. */
  readonly #sockets = new Map<Socket, Guest | undefined>()
  #own: Session | undefined
  #checks: NodeJS.Timeout | undefined
  #closing: Promise<void> | undefined

  private constructor(place: MeetingPlace, lock: FolderLock | undefined, settings: HolderSettings) {
    this.#place = place
    this.#settings = settings
    this.stack = settings.build()
    this.#tenure = lock && new Tenure(place, lock, this.#server)
    // Ignore errors such as having no file descriptor for one more guest. That guest tries again.
    this.#server.on('error', () => {})
  }

  /**
   * Takes the lock over. It listens before the stack opens, so that guests can tell a slow start from no holder.
   * Without the lock it serves only its own process.
   */
  static async start(
    place: MeetingPlace,
    lock: FolderLock | undefined,
    settings: HolderSettings,
    options: OpenOptions,
  ): Promise<Holder> {
    let holder: Holder | undefined
    try {
      const made = (holder = new Holder(place, lock, settings))
      await runInEmptyContext(() => made.#tenure?.listen())
      await made.stack.open(lock ? { ...options, sharedStack: true } : options)
      runInEmptyContext(() => made.#serve())
      return holder
    } catch (error) {
      await (holder ? holder.#leave() : lock && place.leave(lock))
      throw error
    }
  }

  send(request: Request): void {
    this.#own?.receive(request)
  }

  /** A live change stream, say, waits for what a guest may write. The command reads one from the stack itself. */
  keepAlive(wanted: boolean): void {
    this.#server[wanted || this.facts.isCommand ? 'ref' : 'unref']()
  }

  close(): Promise<void> {
    return (this.#closing ??= this.#close())
  }

  async #close(): Promise<void> {
    const own = this.#own
    this.#own = undefined
    clearInterval(this.#checks)
    const farewells = [...this.#sockets].map(async ([socket, guest]) => {
      await guest?.session.end()
      if (guest) await this.#dismiss(socket, [0, 'note', GOODBYE])
    })
    await Promise.all([own?.end(), ...[...this.#sockets.values()].flatMap((guest) => guest?.session.end() ?? [])])
    try {
      await this.stack.close()
    } finally {
      await this.#leave(farewells)
    }
  }

  #serve(): void {
    const { guestTimeoutMs, isCommand, standsIn } = this.#settings
    const own = { id: randomUUID(), pid: process.pid, isCommand, guestTimeoutMs, ...(standsIn && { standsIn }) }
    this.facts = { ...own, ...factsOfStack(this.stack) }
    this.#own = new Session(this, (reply) => this.listener?.onReply(reply))
    this.#checks = setInterval(() => this.#checkGuests(), guestTimeoutMs / CHECKS_PER_TIMEOUT).unref()
    for (const socket of this.#sockets.keys()) this.#greet(socket)
    this.#tenure?.keep(() => void this.#stepDown())
  }

  /** Its guests and its own process go on at the other holder, as after any goodbye. */
  async #stepDown(): Promise<void> {
    if (this.#closing) return
    this.#settings.onDeposed()
    await this.close().catch(() => {})
    this.listener?.onEnd(undefined)
  }

  /** The store's folder, as this process spells it. */
  get directory(): string {
    return this.#place.directory
  }

  #accept(socket: Socket): void {
    this.#sockets.set(socket, undefined)
    socket.unref().on('error', () => {})
    socket.once('close', () => {
      void this.#sockets.get(socket)?.session.end()
      this.#sockets.delete(socket)
    })
    if (this.#own) this.#greet(socket)
  }

  #greet(socket: Socket): void {
    const send = ([id, kind, value]: Reply): void =>
      channel.send([id, kind, kind === 'error' ? encodeError(value) : value])
    const session = new Session(this, send)
    const receive = (request: Request): void =>
      request[1] === STEP_DOWN && this.facts.standsIn ? void this.#stepDown() : session.receive(request)
    const channel: Channel<Reply> = new Channel(socket, {
      onMessage: (request) => runInEmptyContext(() => receive(request as Request)),
      onFault: (error) => void this.#dismiss(socket, [0, 'error', encodeError(error)]),
      onUnsendable: ([id], error) => send([id, 'error', error]),
    })
    const guest = { session, channel, silence: 0 }
    socket.on('data', () => (guest.silence = 0))
    this.#sockets.set(socket, guest)
    send([0, 'result', this.facts])
  }

  /** A guest that has nothing open, and has read its answers, may be silent for as long as it likes. */
  #checkGuests(): void {
    for (const [socket, guest] of this.#sockets) {
      if (!guest || ++guest.silence <= CHECKS_PER_TIMEOUT || !socket.writable) continue
      if (!guest.session.hasOpen && socket.writableLength === 0) continue
      const message = `The holder of ${this.directory} heard nothing from this process for ${this.facts.guestTimeoutMs} ms.`
      void this.#dismiss(socket, [0, 'error', encodeError(new IOError(message, { transient: true }))])
    }
  }

  async #dismiss(socket: Socket, lastWords: Reply): Promise<void> {
    const guest = this.#sockets.get(socket)
    if (!guest) return
    void guest.session.end()
    guest.channel.send(lastWords)
    guest.channel.flush()
    const timer = setTimeout(() => socket.destroy(), LINGER_MS)
    await new Promise((resolve) => socket.end().once('close', resolve))
    clearTimeout(timer)
  }

  async #leave(farewells: Promise<void>[] = []): Promise<void> {
    await this.#tenure?.end()
    for (const [socket, guest] of this.#sockets) if (!guest) socket.destroy()
    await Promise.all(farewells)
  }
}
