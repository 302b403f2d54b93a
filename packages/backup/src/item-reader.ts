import { isUtf8 } from 'node:buffer'
import { compareKeys } from '#core'
import { DEFAULT_LIMITS, breathe, quote } from '#kit'
import type { FrameReader } from './frames.js'
import { DEADLINE_BYTES, HEAD_BYTES, type Item, Kind } from './items.js'
import { decodePosition } from './keepers.js'

type Head = Omit<Item, 'value'> & { valueAt: number; valueBytes: number }

const MAX_KEEPER_BYTES = 1024 * 1024
const SHA256_BYTES = 32
const MAX_VALUE_BYTES = new Map<number, number>([
  [Kind.entry, DEFAULT_LIMITS.maxValueBytes],
  [Kind.expiring, DEFAULT_LIMITS.maxValueBytes],
  [Kind.keeper, MAX_KEEPER_BYTES],
  [Kind.end, 0],
  [Kind.base, SHA256_BYTES],
  [Kind.deleted, 0],
  [Kind.amended, MAX_KEEPER_BYTES],
])

/**
 * Steps through the items of one backup, and throws at the first that breaks a rule. It holds one frame, and a value
 * only when asked for it, so that hundreds can stand side by side, each before a large value.
 */
export class ItemReader {
  /** The item that it stands at. */
  head: Head = { kind: Kind.base, key: '', valueAt: 0, valueBytes: 0 }
  /** Of an incremental backup: the SHA-256 of the link before it, in hex. */
  base: string | undefined
  readonly frames: FrameReader
  readonly #signal: AbortSignal | undefined
  #frame: Buffer = Buffer.alloc(0)
  /** Where in the frame the unread part of the value starts, and its length. */
  #at = 0
  #left = 0

  constructor(frames: FrameReader, signal: AbortSignal | undefined) {
    this.frames = frames
    this.#signal = signal
  }

  /** Goes to the first item that is not the base. */
  async start(): Promise<void> {
    await this.#nextFrame()
    if (this.frames.isIncremental) {
      this.head = readHead(this.frames, this.#frame, 0)
      const { kind, valueAt, valueBytes } = this.head
      if (kind !== Kind.base || valueBytes !== SHA256_BYTES) throw this.frames.damaged('does not name its base')
      this.#at = valueAt
      this.#left = valueBytes
      this.base = Buffer.from((await this.readItem()).value).toString('hex')
    }
    await this.next()
  }

  /** The item, if all of it is in this frame. Most are, and this spares them a promise. */
  item(): Item | undefined {
    const end = this.#at + this.#left
    return end > this.#frame.length ? undefined : this.#with(this.#frame.subarray(this.#at, end))
  }

  /** The item, however far its value runs on. To be asked once. */
  async readItem(): Promise<Item> {
    const value = new Uint8Array(this.#left)
    await this.#passValue(value)
    return this.#with(value)
  }

  /** Goes to the next item, if that starts in this frame. */
  step(): boolean {
    const at = this.#at + this.#left
    if (at >= this.#frame.length) return false
    const head = readHead(this.frames, this.#frame, at)
    const { kind, key, valueAt } = head
    if (kind === Kind.base) throw this.frames.damaged('names a second base')
    if (kind === Kind.end && valueAt < this.#frame.length) throw this.frames.damaged('goes on after the end')
    if (key && compareKeys(key, this.head.key) <= 0) {
      throw this.frames.damaged(`holds ${quote(key)} twice, or out of order`)
    }
    this.head = head
    this.#at = valueAt
    this.#left = head.valueBytes
    return true
  }

  /** Goes to the next item, wherever that is. */
  async next(): Promise<void> {
    await this.#passValue()
    while (!this.step()) await this.#nextFrame()
  }

  /** Goes on to the first record of the next keeper, and returns that keeper's item. `undefined` at the end. */
  async nextKeeper(): Promise<Item | undefined> {
    while (this.head.key) if (!this.step()) await this.next()
    if (this.head.kind === Kind.end) return undefined
    const keeper = await this.readItem()
    try {
      decodePosition(keeper.value)
    } catch (error) {
      throw this.frames.damaged('does not say whose records follow', error)
    }
    await this.next()
    return keeper
  }

  /** Verifies all that is left. */
  async finish(): Promise<void> {
    while (await this.nextKeeper());
    await this.frames.end()
  }

  #with(value: Uint8Array): Item {
    const { kind, key, deadline } = this.head
    return { kind, key, value, deadline }
  }

  async #passValue(into?: Uint8Array): Promise<void> {
    while (this.#left > 0) {
      if (this.#at === this.#frame.length) await this.#nextFrame()
      const piece = this.#frame.subarray(this.#at, this.#at + this.#left)
      into?.set(piece, into.length - this.#left)
      this.#at += piece.length
      this.#left -= piece.length
    }
  }

  async #nextFrame(): Promise<void> {
    await breathe()
    this.#signal?.throwIfAborted()
    this.#frame = await this.frames.next()
    this.#at = 0
  }
}

function readHead(frames: FrameReader, frame: Buffer, at: number): Head {
  if (at + HEAD_BYTES > frame.length) throw frames.damaged('ends inside an item')
  const kind = frame.readUInt8(at) as Item['kind']
  const keyBytes = frame.readUInt16BE(at + 1)
  const valueBytes = frame.readUInt32BE(at + 3)
  const maxValueBytes = MAX_VALUE_BYTES.get(kind)
  if (maxValueBytes === undefined || (kind > Kind.end && !frames.isIncremental)) {
    throw frames.damaged('holds an item of an unknown kind')
  }
  const hasKey = kind === Kind.entry || kind === Kind.expiring || kind === Kind.deleted
  const maxKeyBytes = hasKey ? DEFAULT_LIMITS.maxKeyBytes : 0
  if (keyBytes > maxKeyBytes)
    throw frames.damaged(`claims a key of ${keyBytes} bytes, over the limit of ${maxKeyBytes}`)
  if (valueBytes > maxValueBytes) {
    throw frames.damaged(`claims a value of ${valueBytes} bytes, over the limit of ${maxValueBytes}`)
  }

  const keyAt = at + HEAD_BYTES + (kind === Kind.expiring ? DEADLINE_BYTES : 0)
  const valueAt = keyAt + keyBytes
  if (valueAt > frame.length) throw frames.damaged('ends inside an item')
  const key = frame.toString('utf8', keyAt, valueAt)
  // Decoding turns a bad byte into U+FFFD, so only a key that has one needs a closer look.
  const wellFormed = !key.includes('\ufffd') || isUtf8(frame.subarray(keyAt, valueAt))
  if (hasKey && !(wellFormed && key.startsWith('/') && !key.endsWith('/'))) {
    throw frames.damaged(`holds ${quote(key)}, which is not a key`)
  }
  const deadline = kind === Kind.expiring ? frame.readDoubleBE(at + HEAD_BYTES) : undefined
  if (deadline !== undefined && !Number.isFinite(deadline)) throw frames.damaged(`gives ${quote(key)} no real deadline`)
  return { kind, key, deadline, valueAt, valueBytes }
}
