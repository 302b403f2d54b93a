// Reading a backup, and the shipments after it, out of a repository.

import { CorruptError } from '#core'
import { breathe } from '#kit'
import { Chain } from '../chain.js'
import { Decryption } from '../decryption.js'
import { BACKUPS, type BackupRecord, type Link, type ShipmentRecord, readToken, shipmentKey } from './format.js'
import { type Found, type Shelf, damaged, readAhead } from './shelf.js'
import { type Step, unpack } from './steps.js'
import { showMoment } from './times.js'

const SHIPMENTS_AT_ONCE = 16

type Identities = readonly string[] | undefined

/** @param given - Its bytes, for a chain that is read once. */
export function chainOf(
  shelf: Shelf,
  { id, time, bytes, pieces }: BackupRecord,
  identities: Identities,
  given?: AsyncIterable<Uint8Array>,
): Chain {
  const read = (): AsyncIterable<Uint8Array> => given ?? shelf.pieces(`${BACKUPS}/${id}`, pieces)
  return new Chain([{ name: `The backup of ${showMoment(time)}`, size: bytes, read }], { identities })
}

/** A shipment whose record is whole. */
interface Shipment extends Found<ShipmentRecord> {
  key: string
}

/** The shipments after one number and up to another. In place of one that cannot be read, it gives the error. */
export function shipmentsOf(
  shelf: Shelf,
  run: string,
  after: number,
  last: number,
): AsyncIterable<Shipment | CorruptError> {
  return readAhead(last - after, SHIPMENTS_AT_ONCE, async (index) => {
    const key = shipmentKey(run, after + index + 1)
    try {
      const found = await shelf.get<ShipmentRecord>(key)
      return found ? { ...found, key } : damaged(key, 'is missing')
    } catch (error) {
      if (error instanceof CorruptError) return error
      throw error
    }
  })
}

export async function* bytesOf(shelf: Shelf, { key, fields, bytes }: Shipment): AsyncGenerator<Uint8Array> {
  yield* shelf.pieces(`${key}-${fields.id}`, fields.pieces)
  yield bytes
}

export function stepsOf(
  bytes: AsyncIterable<Uint8Array>,
  { fields }: Shipment,
  identities: Identities,
): AsyncIterable<Step> {
  return unpack(new Decryption(`The shipment of ${showMoment(fields.time)}`, identities ?? []).read(bytes))
}

export function notInLine({ key }: Shipment): CorruptError {
  return damaged(key, 'does not go on from the shipment before it')
}

/** The steps from a backup to a moment. Each reading gives the same. */
export class Replay implements AsyncIterable<Step> {
  /** After a reading: how many writes it gave, and the time of the last. */
  writes = 0
  lastWrite = 0
  readonly #shelf: Shelf
  readonly #link: Link
  readonly #since: number
  readonly #until: { time: number; last: number }
  readonly #identities: Identities

  /**
   * @param since - The backup's time.
   * @param until - The moment, and the run's last shipment.
   */
  constructor(shelf: Shelf, link: Link, since: number, until: { time: number; last: number }, identities: Identities) {
    this.#shelf = shelf
    this.#link = link
    this.#since = since
    this.#until = until
    this.#identities = identities
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Step> {
    const { run, after, position } = this.#link
    const { time: moment, last } = this.#until
    let before: ShipmentRecord | undefined
    this.writes = 0
    try {
      for await (const shipment of shipmentsOf(this.#shelf, run, after, last)) {
        if (shipment instanceof CorruptError) throw shipment
        const { from, time } = shipment.fields
        if (before ? from !== before.token : readToken(from).position > position) throw notInLine(shipment)
        // A commit or rollback with no writes has no time. It is replayed only once something after it is known to be
        // no later than the moment.
        const timeless: Step[] = []
        for await (const step of stepsOf(bytesOf(this.#shelf, shipment), shipment, this.#identities)) {
          await breathe()
          this.#shelf.signal?.throwIfAborted()
          if (step.position <= position) continue
          const writes = step.writes.filter((write) => write.time <= moment)
          if (writes[0]) yield* [...timeless.splice(0), { ...step, writes }]
          else timeless.push(step)
          this.writes += writes.length
          this.lastWrite = writes.at(-1)?.time ?? this.lastWrite
          if (writes.length < step.writes.length) return
        }
        if (time <= moment) yield* timeless
        if (time >= moment) return
        before = shipment.fields
      }
    } catch (error) {
      if (!(error instanceof CorruptError)) throw error
      const reached = showMoment(Math.max(before?.time ?? 0, this.#since))
      throw new CorruptError(`${error.message} The moments up to ${reached} can still be restored.`, { cause: error })
    }
  }
}
