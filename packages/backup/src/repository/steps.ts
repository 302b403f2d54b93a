// The content of a shipment: frames, each a 4-byte big-endian length and that many bytes of raw deflate. Unpacked, a
// frame is a 4-byte length, that many bytes of JSON that list its steps, and then their values.

import { promisify } from 'node:util'
import { constants, deflateRaw, inflateRaw } from 'node:zlib'
import type { Change, Cursor, Message } from '#journal'
import { DEFAULT_LIMITS } from '#kit'
import { ByteReader } from '../byte-reader.js'
import { uint32 } from '../frames.js'
import type { Write } from '../put-back.js'
import { readToken } from './format.js'

const FRAME_BYTES = 256 * 1024
/** A frame ends with the write that fills it, however large that is. */
const MAX_FRAME_BYTES = DEFAULT_LIMITS.maxValueBytes + 16 * FRAME_BYTES
/** A shipment ends at the first checkpoint after so much, so that most are one record. */
const SHIPMENT_BYTES = 2 * 1024 * 1024
const LENGTH_BYTES = 4
const DELETED = -1

const deflate = promisify(deflateRaw)
const inflate = promisify(inflateRaw)

/** Some writes that belong to one commit, or to one rollback. */
export interface Step<Writes = (Write & { time: number })[]> {
  /** The position in the journal of the checkpoint that follows them. */
  position: number
  /** The journal's head after them. */
  watermark: number
  id?: string | undefined
  isRollback?: true | undefined
  finalized?: number | undefined
  writes: Writes
}

type StoredWrite = [key: string, time: number, size: number, expiresAt?: number]

/** Turns a part of a change stream into the bytes of one shipment. */
export class Packer {
  /** The token of the last checkpoint that was packed. */
  token: string
  /** False if the stream had more than one shipment takes. */
  isAtHead = true
  /** The time of the last write. */
  time = 0
  readonly #prefix: string
  #steps: Step<StoredWrite[]>[] = []
  #values: Uint8Array[] = []
  #frameBytes = 0
  #bytes = 0

  /** @param prefix - Where the journal's keys show. */
  constructor(from: string, prefix: string) {
    this.token = from
    this.#prefix = prefix
  }

  /** Yields nothing if nothing has happened. */
  async *pack(messages: AsyncIterable<Message>): AsyncGenerator<Uint8Array> {
    // The commit that writes belong to is told only with their checkpoint.
    let waiting: Change[] = []
    for await (const message of messages) {
      if (message.kind === 'rewind') {
        const position = readToken(this.token).position + 1
        yield* this.#add({ ...headOf(message.backTo), position, isRollback: true }, message.changes)
      } else if (message.kind === 'data') {
        waiting = waiting.concat(message.changes)
        if (message.nextCheckpoint) yield* this.#add(headOf(message.nextCheckpoint), waiting.splice(0))
      } else if (message.cursor.token !== this.token) {
        const head = headOf(message.cursor)
        if (waiting[0]) yield* this.#add(head, waiting.splice(0))
        yield* this.#add({ ...head, finalized: message.finalized }, [])
        this.token = message.cursor.token
        this.isAtHead = this.#bytes < SHIPMENT_BYTES
        if (!this.isAtHead) break
      }
    }
    if (this.#steps[0]) yield* this.#flush()
  }

  async *#add(head: Omit<Step, 'writes'>, changes: readonly Change[]): AsyncGenerator<Uint8Array> {
    let writes: StoredWrite[] = []
    this.#steps.push({ ...head, writes })
    this.#count(64 + (head.id?.length ?? 0))
    for (const { key, value, expiresAt, time = this.time } of changes) {
      if (this.#frameBytes >= FRAME_BYTES && writes[0]) {
        yield* this.#flush()
        this.#steps.push({ ...head, writes: (writes = []) })
      }
      const size = value?.length ?? DELETED
      writes.push(
        expiresAt === undefined ? [this.#prefix + key, time, size] : [this.#prefix + key, time, size, expiresAt],
      )
      if (value) this.#values.push(value)
      this.#count(32 + key.length + size)
      this.time = time
    }
    if (this.#frameBytes >= FRAME_BYTES) yield* this.#flush()
  }

  #count(bytes: number): void {
    this.#frameBytes += bytes
    this.#bytes += bytes
  }

  async *#flush(): AsyncGenerator<Uint8Array> {
    const index = Buffer.from(JSON.stringify(this.#steps))
    const frame = Buffer.concat([uint32(index.length), index, ...this.#values])
    this.#steps = []
    this.#values = []
    this.#frameBytes = 0
    const packed = await deflate(frame, { level: constants.Z_BEST_SPEED, chunkSize: FRAME_BYTES })
    yield Buffer.concat([uint32(packed.length), packed])
  }
}

/** The steps in a shipment's bytes, which their checksums have vouched for. */
export async function* unpack(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Step> {
  const reader = new ByteReader(chunks)
  try {
    for (let length; (length = await reader.take(LENGTH_BYTES)).length > 0;) {
      const frame = await inflate(await reader.take(length.readUInt32BE()), { maxOutputLength: MAX_FRAME_BYTES })
      let at = LENGTH_BYTES + frame.readUInt32BE()
      for (const step of JSON.parse(frame.toString('utf8', LENGTH_BYTES, at)) as Step<StoredWrite[]>[]) {
        const writes = step.writes.map(([key, time, size, expiresAt]) => {
          return { key, time, expiresAt, value: size === DELETED ? undefined : frame.subarray(at, (at += size)) }
        })
        yield { ...step, writes }
      }
    }
  } finally {
    await reader.close()
  }
}

function headOf({ token, watermark, id }: Cursor): Omit<Step, 'writes'> {
  return { position: readToken(token).position, watermark, id }
}
