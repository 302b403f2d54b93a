import type { Socket } from 'node:net'
import pDefer from 'p-defer'
import { IOError } from '#core'
import { abortable } from '#kit'
import { Channel } from './channel.js'
import { MeetingPlace } from './meeting-place.js'
import { GOODBYE, type HolderFacts, type Peer, type PeerListener, type Reply, type Request } from './protocol.js'
import { decodeError } from './wire-errors.js'

const PINGS_PER_TIMEOUT = 4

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

  private constructor(socket: Socket, directory: string) {
    this.#socket = socket
    this.#channel = new Channel(socket, {
      onMessage: (reply) => this.#onReply(reply as Reply),
      onFault: (error) => this.#end(error),
      onUnsendable: ([id], error) => this.listener?.onReply([id, 'error', error]),
    })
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
    this.#channel.send(request)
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

  #onReply([id, kind, value]: Reply): void {
    if (id !== 0) return this.listener?.onReply([id, kind, kind === 'error' ? decodeError(value) : value])
    if (kind === 'error' || value === GOODBYE) return this.#end(kind === 'error' ? decodeError(value) : undefined)
    this.facts = value as HolderFacts
    this.#pings = setInterval(() => this.#channel.ping(), this.facts.guestTimeoutMs / PINGS_PER_TIMEOUT).unref()
    this.#greeted.resolve(true)
  }

  #end(error: Error | undefined): void {
    if (this.#ended) return
    this.#ended = true
    clearInterval(this.#pings)
    this.#socket.destroy()
    if (error) this.#greeted.reject(error)
    this.listener?.onEnd(error)
  }
}

/** Who holds the folder's stack and shares it, if anyone does. */
export async function askHolder(directory: string, signal?: AbortSignal): Promise<HolderFacts | undefined> {
  const connection = await Connection.to(new MeetingPlace(directory), signal)
  await connection?.close()
  return connection?.facts
}
