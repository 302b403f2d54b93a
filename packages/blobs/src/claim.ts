// A writer's claim to its pieces, and when gc may disregard it.

import { type CallOptions, CorruptError, type Datastore, type Expectation, IOError } from '#core'
import { quote } from '#kit'
import { decodeSign, encodeSign } from './format.js'
import { type Version, beatKey, claimKey } from './keys.js'
import { isAlone } from './surroundings.js'
import { getFresh } from './versions.js'

/** The longest time between heartbeats. A `gc` in another process may have a shorter `abandonedAfterMs` than ours. */
const MAX_BEAT_MS = 10_000

/** The ids that this process is writing, through any instance. */
const underWay = new Set<string>()

/** Keeps `gc` off one version while it is written. */
export class Claim {
  readonly #store: Datastore
  readonly #version: Version
  readonly #abandonedAfterMs: number
  readonly #isAlone: boolean
  readonly #signs = new Map<string, Uint8Array>()
  #activeAt = Date.now()
  #signedAt = Date.now()

  constructor(store: Datastore, version: Version, abandonedAfterMs: number) {
    this.#store = store
    this.#version = version
    this.#abandonedAfterMs = abandonedAfterMs
    this.#isAlone = isAlone(store)
  }

  /** Conditions that hold until someone revokes the claim, or a rollback undoes the last claim or heartbeat. */
  get expectations(): Expectation[] {
    return Array.from(this.#signs, ([key, value]) => ({ key, value }))
  }

  get isBeatDue(): boolean {
    return Date.now() - this.#signedAt > Math.min(this.#abandonedAfterMs / 4, MAX_BEAT_MS)
  }

  stake(options: CallOptions): Promise<void> {
    underWay.add(this.#version.id)
    return this.#sign(claimKey(this.#version), options)
  }

  /** Writes a heartbeat. It has its own key, since putting the claim again could bring back a revoked claim. */
  async beat(options: CallOptions): Promise<void> {
    if (!(await this.stands(options))) throw this.lost()
    await this.#sign(beatKey(this.#version), options)
  }

  /** Notes that the writer is getting on. Throws if it has been idle so long that a `gc` may soon give up on it. */
  touch(): void {
    const idleMs = Date.now() - this.#activeAt
    this.#activeAt += idleMs
    if (this.#isAlone || idleMs < this.#abandonedAfterMs / 2) return
    throw this.#failure(`it was idle for ${idleMs} ms, which is at least half of abandonedAfterMs`)
  }

  async stands(options: CallOptions): Promise<boolean> {
    return (await getFresh(this.#store, claimKey(this.#version), options)) !== undefined
  }

  lost(): IOError {
    return this.#failure('a gc took it for abandoned, or its pieces were cleared or rolled back')
  }

  release(): void {
    underWay.delete(this.#version.id)
  }

  async #sign(key: string, options: CallOptions): Promise<void> {
    this.#signedAt = Date.now()
    const value = encodeSign(key, { at: this.#signedAt, alone: this.#isAlone })
    await this.#store.put(key, value, options)
    this.#signs.set(key, value)
  }

  #failure(why: string): IOError {
    const message = `The write of the blob ${quote(this.#version.name)} was given up: ${why}. Write it again.`
    return new IOError(message, { transient: true, unapplied: true })
  }
}

/** Whether a writer may still be at work on this version. */
export async function isClaimed(
  store: Datastore,
  version: Version,
  abandonedAfterMs: number,
  options: CallOptions,
): Promise<boolean> {
  if (underWay.has(version.id)) return true
  for (const key of [claimKey(version), beatKey(version)]) {
    const stored = await getFresh(store, key, options).catch((error: unknown) => {
      if (!(error instanceof CorruptError)) throw error
    })
    const sign = stored && decodeSign(key, stored)
    // The holder of a shared stack is alone with its back ends, but the guests that write through it are not.
    if (!sign || (sign.alone && isAlone(store))) return false
    if (Date.now() - sign.at < abandonedAfterMs) return true
  }
  return false
}
