import { hostname } from 'node:os'
import { LockedError } from '#core'
import { hasCode } from '#disk'
import { quote } from '#kit'
import { Damage } from './catalog.js'
import { LEASE_KEY, type Lease, randomId } from './format.js'
import type { Shelf } from './shelf.js'

/** How long after its last sign of life a follower on another machine counts as gone. */
const LEASE_MS = 40_000

/** The ids of this process's followers. */
const running = new Set<string>()

/** Another follower holds the lease. It has its own class because, unlike a locked folder, it is not retried. */
export class AnotherFollower extends LockedError {}

/**
 * Says who follows the store, so that a second follower is refused. Should two run all the same, no shipment is
 * overwritten, and one of them finds the other's lease within seconds.
 */
export class FollowerLease {
  readonly #id = randomId()
  #held: Lease | undefined

  get isHeld(): boolean {
    return this.#held !== undefined
  }

  /** Throws if another follower of this store has it. Gives the store's last run, if it has one. */
  async check(shelf: Shelf, store: string): Promise<string | undefined> {
    const found = await readLease(shelf)
    if (found?.store !== store) return undefined
    if (found.id === this.#id || !isAlive(found)) return found.run
    this.#held = undefined
    throw new AnotherFollower(
      `The backup repository has a follower already: process ${found.pid} on ${quote(found.host)}. Stop that ` +
        `process. If it has died, try again in ${Math.ceil((found.until - Date.now()) / 1000)} s.`,
    )
  }

  async renew(shelf: Shelf, store: string, run: string): Promise<void> {
    running.add(this.#id)
    this.#held = { store, run, id: this.#id, host: hostname(), pid: process.pid, until: Date.now() + LEASE_MS }
    await shelf.put(LEASE_KEY, this.#held)
  }

  /** A lease that cannot be given back runs out by itself. */
  async release(shelf: Shelf): Promise<void> {
    try {
      if (this.#held && (await shelf.get<Lease>(LEASE_KEY))?.fields.id === this.#id) {
        await shelf.put(LEASE_KEY, { ...this.#held, until: 0 })
      }
    } finally {
      running.delete(this.#id)
    }
  }
}

/** A damaged one counts as none. */
export async function readLease(shelf: Shelf): Promise<Lease | undefined> {
  return (await shelf.get<Lease>(LEASE_KEY).catch(new Damage().note))?.fields
}

function isAlive({ id, host, pid, until }: Lease): boolean {
  if (until <= Date.now()) return false
  if (host !== hostname()) return true
  // A container that starts again gives its process the same id.
  if (pid === process.pid) return running.has(id)
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return !hasCode(error, 'ESRCH')
  }
}
