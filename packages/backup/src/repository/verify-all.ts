import { CorruptError } from '#core'
import { readContents } from '../contents.js'
import { startsLikeAge } from '../decryption.js'
import { peek } from '../peek.js'
import { tellProgress } from '../progress.js'
import type { VerifyOptions } from '../verify.js'
import { Damage, readCatalog } from './catalog.js'
import { BACKUPS, type BackupRecord, type Link } from './format.js'
import { whileReading } from './pins.js'
import { bytesOf, chainOf, notInLine, shipmentsOf, stepsOf } from './read.js'
import { verifySpec } from './save.js'
import type { Shelf } from './shelf.js'
import type { VerifiedRepository } from './types.js'

/** How much of the damage a message names. */
const FAULTS_SHOWN = 10

/** Reads every backup and every shipment that a listed span needs. It goes on past damage, and then throws. */
export async function verifyAll(shelf: Shelf, options: VerifyOptions): Promise<VerifiedRepository> {
  const { identities } = options
  const damage = new Damage()
  const { backups, runs } = await readCatalog(shelf, damage)
  const read: VerifiedRepository = { backups: 0, shipments: 0, bytes: 0, opened: true }

  /** Without an identity, encrypted bytes are only held against their checksums. */
  async function verifyBytes(
    chunks: AsyncIterable<Uint8Array>,
    open: (all: AsyncIterable<Uint8Array>) => Promise<unknown>,
  ): Promise<void> {
    async function* counted(): AsyncGenerator<Uint8Array> {
      for await (const chunk of chunks) {
        tellProgress(options, { phase: 'verify', entries: 0, bytes: (read.bytes += chunk.length) })
        yield chunk
      }
    }
    const { start, all } = await peek(counted(), 32)
    if (identities?.[0] || !startsLikeAge(start)) return void (await open(all))
    read.opened = false
    for await (const _ of all);
  }

  async function verifyShipments({ run, after }: Link, last: number): Promise<void> {
    let token: string | undefined
    for await (const shipment of shipmentsOf(shelf, run, after, last)) {
      const before = token
      token = shipment instanceof CorruptError ? damage.note(shipment) : shipment.fields.token
      if (shipment instanceof CorruptError) continue
      if (before !== undefined && shipment.fields.from !== before) damage.note(notInLine(shipment))
      await verifyBytes(bytesOf(shelf, shipment), async (all) => {
        for await (const _ of stepsOf(all, shipment, identities));
      }).catch(damage.note)
      read.shipments++
    }
  }

  /** Each backup answers for the shipments up to where the next one of its run takes over. */
  async function verifyBackup(backup: BackupRecord, next: BackupRecord | undefined): Promise<void> {
    const { id, pieces, changes } = backup
    await verifySpec(shelf, backup).catch(damage.note)
    await verifyBytes(shelf.pieces(`${BACKUPS}/${id}`, pieces), (all) =>
      readContents(chainOf(shelf, backup, identities, all), 'verify', { signal: shelf.signal }),
    ).catch(damage.note)
    read.backups++
    if (changes) await verifyShipments(changes, next?.changes?.after ?? runs.get(changes.run)?.last ?? 0)
  }

  for (const [index, backup] of backups.entries()) {
    const next = backups.slice(index + 1).find(({ changes }) => changes && changes.run === backup.changes?.run)
    await whileReading(shelf, backup, () => verifyBackup(backup, next)).catch(damage.note)
  }
  const faults = [...damage.messages]
  if (faults.length === 0) return read
  const more = faults.length > FAULTS_SHOWN ? ` It has ${faults.length - FAULTS_SHOWN} more faults.` : ''
  throw new CorruptError(
    `The backup repository is damaged. ${faults.slice(0, FAULTS_SHOWN).join(' ')}${more} Moments that do not ` +
      'need the damaged parts can still be restored. Take a new backup.',
  )
}
