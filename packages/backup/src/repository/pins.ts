// Whoever writes or reads a backup pins it first. `keep` takes backups out of the catalog first, and only then looks
// for pins. So either it sees the pin and spares the pieces, or the reader sees that the backup has gone.

import { isDeepStrictEqual } from 'node:util'
import { DatastoreError, IOError } from '#core'
import { BACKUP_RECORDS, type BackupRecord, type Need, PINS, type PinRecord, randomId } from './format.js'
import type { Shelf } from './shelf.js'

const PIN_MS = 600_000
const RENEW_MS = 60_000

/** Runs `work` on a backup that is being written. `checkHeld` throws if the pin has run out at any time. */
export function whileWriting<T>(shelf: Shelf, need: Need, work: (checkHeld: () => void) => Promise<T>): Promise<T> {
  return pinned(shelf, need, (error) => Promise.reject(error), work)
}

/**
 * Runs `work` on a backup of the catalog. Gives `undefined` if `keep` has deleted the backup, or its changes, since it
 * was listed. A reader that may not write goes without a pin.
 */
export function whileReading<T>(shelf: Shelf, backup: BackupRecord, work: () => Promise<T>): Promise<T | undefined> {
  const goWithout = (error: unknown): Promise<void> =>
    error instanceof DatastoreError ? Promise.resolve() : Promise.reject(error)
  return pinned(shelf, backup, goWithout, async () => {
    const now = await shelf.get<BackupRecord>(`${BACKUP_RECORDS}/${backup.id}`)
    return isDeepStrictEqual(now?.fields, backup) ? work() : undefined
  })
}

async function pinned<T>(
  shelf: Shelf,
  { id, changes }: Need,
  onRefused: (error: unknown) => Promise<void>,
  work: (checkHeld: () => void) => Promise<T>,
): Promise<T> {
  const key = `${PINS}/${randomId()}`
  let until = Infinity
  let hasLapsed = false
  const renew = async (): Promise<void> => {
    const pin: PinRecord = { id, changes, until: Date.now() + PIN_MS }
    await shelf.put(key, pin)
    hasLapsed ||= Date.now() > until
    until = pin.until
  }
  const checkHeld = (): void => {
    if (!hasLapsed && Date.now() <= until) return
    throw new IOError(
      'The backup made no progress for so long that another process may have deleted its pieces. Try again.',
      {
        transient: true,
      },
    )
  }
  await renew().catch(onRefused)
  let renewing = Promise.resolve()
  const timer = setInterval(() => void (renewing = renewing.then(renew).catch(() => {})), RENEW_MS).unref()
  try {
    return await work(checkHeld)
  } finally {
    clearInterval(timer)
    await renewing
    // A pin that cannot be deleted expires by itself.
    if (until < Infinity)
      await shelf
        .toTidyUp()
        .delete([key])
        .catch(() => {})
  }
}
