import type { Socket } from 'node:net'
import pDefer from 'p-defer'
import { IOError } from '#core'
import { abortable } from '#kit'
import { Channel, FRAME_MESSAGES } from './channel.js'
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
import { decodeError } from './wire-errors.js'

const PINGS_PER_TIMEOUT = 4
/** After this long without reading from the holder, its last messages may be waiting unread in the socket. */
const STALE_MS = 50

/** A guest's connection to the holder. */
export class Connection implements Peer {
  facts!: HolderFacts
  listener: PeerListener | undefined
  readonly #socket: Socket
  readonly #channel: Channel<Request>
  readonly #greeted = pDefer<boolean>()
  readonly #closed = pDefer<void>()
  #pings: NodeJS.Timeout | undefined
  #ended = false
  #heardAt = 0
  readonly #unwritten: Request[] = []

  private constructor(socket: Socket, directory: string) {
    this.#socket = socket
    this.#channel = new Channel(socket, {
      onMessage: (reply) => this.#onReply(reply as Reply),
      onFault: (error) => this.#end(error),
      onUnsendable: ([id], error) => this.listener?.onReply([id, 'error', error]),
    })
    socket.on('data', () => (this.#heardAt = performance.now()))
    const onClose = (): void => {
      this.#greeted.resolve(false)
      this.#end(new IOError(`The connection to the process that holds ${directory} has ended.`, { transient: true }))
      this.#closed.resolve()
    }
    if (socket.closed) onClose()
    else socket.once('close', onClose)
  }

  /** Waits until the holder's stack is open. `undefined` if there is no holder, or it went away meanwhile. */
  static async to(place: MeetingPlace, signal: AbortSignal | undefined): Promise<Connection | undefined> {
    const socket = await place.connect()
    if (!socket) return undefined
    const connection = new Connection(socket, place.directory)
    try {
      return (await abortable(connection.#greeted.promise, signal)) && !connection.#ended ? connection : undefined
    } catch (error) {
      socket.destroy()
      throw error
    }
  }

  send(request: Request): void {
    const count = this.#unwritten.push(request)
    if (count === FRAME_MESSAGES) this.#onceCaughtUp(this.#write)
    else if (count === 1) process.nextTick(() => this.#onceCaughtUp(this.#write))
  }

  /** Asks a holder that stands in to let go, and waits until it has begun to. */
  async dismissHolder(signal: AbortSignal | undefined): Promise<void> {
    this.send([-1, STEP_DOWN, []])
    await abortable(this.#closed.promise, signal).finally(() => this.close())
  }

  keepAlive(wanted: boolean): void {
    this.#socket[wanted ? 'ref' : 'unref']()
  }

  /** The holder ends all that this guest had once it sees the connection go. */
  close(): Promise<void> {
    this.listener = undefined
    this.#end(undefined)
    return this.#closed.promise
  }

  /**
   * A process that was stopped or blocked reads before it writes. A write to a holder that has left meanwhile would
   * be in doubt, and would cost the answers that are still unread.
   */
  #onceCaughtUp(write: () => void): void {
    const ifOpen = (): void => void (this.#socket.writable && !this.#socket.readableEnded && write())
    if (performance.now() - this.#heardAt < STALE_MS) ifOpen()
    // The event loop polls between the two.
    else setImmediate(() => setImmediate(ifOpen))
  }

  readonly #write = (): void => {
    for (const request of this.#unwritten.splice(0)) this.#channel.send(request)
    this.#channel.flush()
  }

  #onReply([id, kind, value]: Reply): void {
    if (id !== 0) return this.listener?.onReply([id, kind, kind === 'error' ? decodeError(value) : value])
    if (kind === 'error' || value === GOODBYE) return this.#end(kind === 'error' ? decodeError(value) : undefined)
    this.facts = value as HolderFacts
    const ping = (): void => this.#onceCaughtUp(() => this.#channel.ping())
    this.#pings = setInterval(ping, this.facts.guestTimeoutMs / PINGS_PER_TIMEOUT).unref()
    this.#greeted.resolve(true)
  }

  #end(error: Error | undefined): void {
    if (this.#ended) return
    this.#ended = true
    clearInterval(this.#pings)
    this.#socket.destroy()
    if (error) this.#greeted.reject(error)
    this.listener?.onEnd(error, new Set(this.#unwritten.splice(0).flatMap(([id, method]) => (method ? [id] : []))))
  }
}
