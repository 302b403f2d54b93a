import type { Socket } from 'node:net'
import { deserialize, serialize } from 'node:v8'
import { DatastoreError, IOError, LimitError, UnsupportedError } from '#core'
import { messageOf } from '#kit'

// A frame is "cst", the protocol's version, the length of the rest as 4 big-endian bytes, and an array of messages in
// V8's serialization. A frame of no messages shows that its sender is alive.
const MAGIC = 0x637374
const VERSION = 2
const HEAD_BYTES = 8
/** A frame is sent once it has this many messages, so that the other process can start on them meanwhile. */
export const FRAME_MESSAGES = 16
const MAX_FRAME_BYTES = 512 * 1024 * 1024

interface Handlers<Out> {
  /** It may throw to refuse the message, which is then a fault. */
  onMessage(message: unknown[]): void
  /** The other end broke the protocol. Nothing more is read. */
  onFault(error: DatastoreError): void
  /** A message is too large, or holds what cannot be sent. */
  onUnsendable(message: Out, error: DatastoreError): void
}

/** Messages over a socket. Those of one tick travel together. */
export class Channel<Out extends unknown[]> {
  readonly #socket: Socket
  readonly #handlers: Handlers<Out>
  #outgoing: Out[] = []
  #chunks: Buffer[] = []
  #received = 0
  /** How many bytes must have come before there is more to read. */
  #wanted = HEAD_BYTES

  constructor(socket: Socket, handlers: Handlers<Out>) {
    this.#socket = socket
    this.#handlers = handlers
    // A close follows each error.
    socket.on('error', () => {}).on('data', this.#onData)
  }

  send(message: Out): void {
    const count = this.#outgoing.push(message)
    if (count === FRAME_MESSAGES) this.flush()
    else if (count === 1) process.nextTick(this.flush)
  }

  ping(): void {
    this.#write([])
  }

  readonly flush = (): void => {
    while (this.#outgoing.length > 0) this.#write(this.#outgoing.splice(0))
  }

  #write(messages: Out[]): void {
    if (!this.#socket.writable) return
    let body: Buffer
    try {
      body = serialize(messages)
      if (body.length > MAX_FRAME_BYTES) throw new RangeError(`it is over the limit of ${MAX_FRAME_BYTES} bytes`)
    } catch (cause) {
      const Kind = cause instanceof RangeError ? LimitError : UnsupportedError
      const error = new Kind(`A call or its result cannot go to another process: ${messageOf(cause)}`, { cause })
      if (messages.length === 1) return this.#handlers.onUnsendable(messages[0] as Out, error)
      this.#write(messages.slice(0, messages.length >> 1))
      return this.#write(messages.slice(messages.length >> 1))
    }
    const head = Buffer.allocUnsafe(HEAD_BYTES)
    head.writeUInt32BE(MAGIC * 256 + VERSION)
    head.writeUInt32BE(body.length, 4)
    this.#socket.write(Buffer.concat([head, body]))
  }

  readonly #onData = (chunk: Buffer): void => {
    this.#chunks.push(chunk)
    this.#received += chunk.length
    try {
      while (this.#received >= this.#wanted) {
        const bytes = this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks)
        const end = HEAD_BYTES + lengthOfFrame(bytes)
        const isWhole = bytes.length >= end
        const rest = isWhole ? bytes.subarray(end) : bytes
        this.#chunks = rest.length > 0 ? [rest] : []
        this.#received = rest.length
        this.#wanted = isWhole ? HEAD_BYTES : end
        if (isWhole)
          for (const message of messagesIn(bytes.subarray(HEAD_BYTES, end))) this.#handlers.onMessage(message)
      }
    } catch (error) {
      this.#socket.off('data', this.#onData).resume()
      this.#chunks = []
      this.#handlers.onFault(error instanceof DatastoreError ? error : malformed(messageOf(error)))
    }
  }
}

function malformed(why: string): IOError {
  return new IOError(`A frame from the other process of a shared store is malformed: ${why}.`)
}

function lengthOfFrame(bytes: Buffer): number {
  if (bytes.readUIntBE(0, 3) !== MAGIC) throw malformed('it does not start as ours do')
  if (bytes[3] !== VERSION) {
    throw new UnsupportedError(
      `One process of a shared store speaks version ${bytes[3]} of the protocol, and another ${VERSION}. ` +
        'Run the same cairnstore in all.',
    )
  }
  const length = bytes.readUInt32BE(4)
  if (length <= MAX_FRAME_BYTES) return length
  throw new LimitError(`A frame of ${length} bytes is over the limit of ${MAX_FRAME_BYTES}.`)
}

function messagesIn(body: Buffer): unknown[][] {
  const messages: unknown = deserialize(body)
  const isMessage = (each: unknown): boolean => Array.isArray(each) && typeof each[0] === 'number'
  if (Array.isArray(messages) && messages.every(isMessage)) return messages as unknown[][]
  throw malformed('it is no list of messages')
}
