import { setTimeout as sleep } from 'node:timers/promises'
import { IOError, LockedError, type OpenOptions, UnsupportedError } from '#core'
import { type FolderLock, hasCode } from '#disk'
import { abortable } from '#kit'
import { Connection } from './connection.js'
import type { Holder, HolderSettings } from './holder.js'
import type { MeetingPlace } from './meeting-place.js'

const POLL_MS = 10
const LOCKED_POLL_MS = 100
/** How long to wait after a holder ends: for the next one to start, or for a dying process to drop its locks. */
const HANDOVER_MS = 1000
/** How long a holder may take no connections. One whose socket was deleted makes it anew well within this. */
const UNREACHABLE_MS = 5000

/** One process's bid to reach the stack. */
interface Bid extends HolderSettings {
  role: 'any' | 'holder' | 'guest'
  /** It has just lost its holder. */
  isTakeover: boolean
}

/** Joins the holder or becomes it, as the role allows. While one is opening or closing its stack, it waits. */
export async function elect(place: MeetingPlace, bid: Bid, options: OpenOptions): Promise<Connection | Holder> {
  if (process.platform === 'win32') throw new UnsupportedError('A store cannot be shared on Windows.')
  const { role, isTakeover } = bid
  const { signal } = options
  const patientUntil = performance.now() + (isTakeover || (await place.exists()) ? HANDOVER_MS : 0)
  // Loaded now, so that a takeover does not wait for it.
  const holding = role === 'guest' ? undefined : await import('./holder.js')
  let unreachableSince: number | undefined
  for (let pauseMs: number; ; await abortable(sleep(pauseMs), signal)) {
    const asked = performance.now()
    const connection = await Connection.to(place, signal)
    // A slow attempt means that a holder was listening and then ended, so it does not count as unreachable.
    if (performance.now() - asked > HANDOVER_MS) unreachableSince = undefined
    if (connection?.facts.standsIn && holding && !bid.isCommand && !options.readOnly) {
      await connection.dismissHolder(signal)
      pauseMs = POLL_MS
      continue
    }
    if (connection && role !== 'holder') return connection
    await connection?.close()
    if (connection && !connection.facts.isCommand) {
      throw new LockedError(
        `${place.directory} is held by process ${connection.facts.pid}. To join it, leave out role: 'holder'.`,
      )
    }
    if (!holding && performance.now() >= patientUntil) {
      throw new IOError(`No process holds ${place.directory}. Start the one that does, or leave out role: 'guest'.`, {
        transient: true,
        unapplied: true,
      })
    }
    pauseMs = connection ? LOCKED_POLL_MS : POLL_MS
    // A stand-in, such as `backup --follow`, first gives the apps time to take over.
    const mayHold = holding && !connection && !(bid.standsIn && isTakeover && performance.now() < patientUntil)
    const seat = mayHold ? await takeSeat(place, bid, options) : undefined
    unreachableSince = mayHold && !seat ? (unreachableSince ?? performance.now()) : undefined
    if (unreachableSince !== undefined && performance.now() - unreachableSince >= UNREACHABLE_MS) {
      throw new LockedError(
        `${place.directory} is held by a process that has taken no connection for ${UNREACHABLE_MS / 1000} s. ` +
          'Its socket may have been deleted while the process is stopped or blocked. Let that process go on, or ' +
          'restart it.',
      )
    }
    try {
      if (holding && seat) return await holding.Holder.start(place, seat.lock, bid, options)
    } catch (error) {
      // At a takeover nobody will call `open` again, so keep waiting for whichever process has locked the stack.
      if (!(error instanceof LockedError) || (!isTakeover && performance.now() >= patientUntil)) throw error
      pauseMs = LOCKED_POLL_MS
    }
  }
}

/**
 * Takes the holder's lock, or gives `undefined` if another process has it. A read-only store takes no lock and serves
 * no guests, since they could not write.
 */
async function takeSeat(
  place: MeetingPlace,
  { isCommand }: Bid,
  { readOnly, createIfMissing = true }: OpenOptions,
): Promise<{ lock?: FolderLock } | undefined> {
  if (readOnly) return {}
  try {
    const lock = await place.lock(createIfMissing)
    return lock && { lock }
  } catch (error) {
    // On a full disk the command goes on without sharing. There can be no holder, and the command can free space.
    if (isCommand && hasCode(error, 'ENOSPC', 'EDQUOT')) return {}
    throw error
  }
}
