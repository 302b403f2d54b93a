import { createHash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, readdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { LockedError } from '#core'
import { hasCode, openToLock, tryLock, unlessGone } from '#disk'
import { allFinished, onAbort } from '#kit'
import type { Engine, Release } from './engine.js'

/** The folder of the lock files, which are empty, and are never deleted. */
export const LOCKS = 'locks'
/** The first seat's file, which exists once the store has been open. */
export const FIRST_SEAT = 'open-0'

/** Every instance that is read-only shares the first. One that is frozen shares the second too. */
const [READERS, FROZEN] = ['readers', 'frozen']

const LONGEST_PAUSE_MS = 20
/** A writer that has just finished takes a moment to let go. */
const WRITER_TRIES = 12

// Taken now, so that an app's fake timers cannot stall a store.
const sleep = setTimeout

/** Waits a random time, which grows with the tries. */
export function pauseBeforeTry(tries: number): Promise<void> {
  return sleep(Math.random() * Math.min(2 * tries, LONGEST_PAUSE_MS))
}

/** A `tryLock` for an engine. A copy of the folder does not drop it, and it and SQLite's own keep each other out. */
export async function trySystemLock(path: string, readOnly: boolean): Promise<Release | undefined> {
  const handle = await openToLock(path, { readOnly })
  let held = false
  try {
    held = handle !== undefined && (await tryLock(handle, { readOnly }))
    return held ? () => handle?.close() : undefined
  } finally {
    if (!held) await handle?.close()
  }
}

/**
 * The locks by which instances, in any process, keep out of each other's way. Each open instance that may write holds
 * a seat. Whoever takes a seat, or makes or replaces the store's file, holds the door meanwhile. Readers hold only shared
 * locks, which need no right to write.
 */
export class Locks {
  readonly #engine: Engine
  readonly #folder: string
  readonly #shownAs: string
  #seat: { name: string; release: Release } | undefined
  readonly #shared: Release[] = []
  readonly #writers = new Map<string, { writer: AbortSignal; release: Release }>()

  constructor(engine: Engine, location: string, shownAs: string) {
    this.#engine = engine
    this.#folder = join(location, LOCKS)
    this.#shownAs = shownAs
  }

  /** Waits for the lock, and holds it while `work` runs. */
  async holding<T>(name: 'door' | 'jobs', signal: AbortSignal | undefined, work: () => Promise<T>): Promise<T> {
    const release = (await this.#take(name, Infinity, signal)) as Release
    try {
      return await work()
    } finally {
      await release()
    }
  }

  /** The same for a reader, and the door. From then on, the instance counts as open. */
  async enteringToRead(signal: AbortSignal | undefined, work: () => Promise<void>): Promise<void> {
    const release = await this.#share('door', signal)
    try {
      this.#shared.push(await this.#share(READERS, signal))
      await work()
    } finally {
      await release()
    }
  }

  /** Keeps writers from opening. The caller is entering to read, and has found none. */
  async freeze(): Promise<void> {
    this.#shared.push(await this.#share(FROZEN))
  }

  async takeSeat(): Promise<void> {
    if (!(await this.#areFree([FROZEN], false))) {
      throw new LockedError(
        `${this.#shownAs} is open read-only in another process or instance, which keeps writers out. Close it there first.`,
      )
    }
    for (let number = 0; !this.#seat; number++) {
      const name = `open-${number}`
      const release = await this.#take(name)
      if (release) this.#seat = { name, release }
    }
  }

  /** Whether no other instance is open. That lasts as long as the door is held. */
  async isAlone(): Promise<boolean> {
    return this.#areFree([READERS, ...(await this.#otherSeats())], false)
  }

  /** Whether another instance is open for writing. None opens as long as the door is held. */
  async hasWriter(): Promise<boolean> {
    return !(await this.#areFree(await this.#otherSeats(), true))
  }

  /** Whether the key, such as a journal's head, is reserved for this writer. */
  isReserved(key: string, writer: AbortSignal): boolean {
    return this.#writers.get(key)?.writer === writer
  }

  /** Reserves the key until `writer` aborts. Call order allows one call for a key at a time. */
  async reserve(key: string, writer: AbortSignal): Promise<void> {
    const name = `writer-${createHash('sha256').update(key).digest('hex').slice(0, 16)}`
    const unlock = await this.#take(name, WRITER_TRIES)
    if (!unlock) {
      throw new LockedError(
        `${this.#shownAs}: its journal has a writer already. Nothing was written. Close the other one first.`,
      )
    }
    let stopListening = (): void => {}
    const release = async (): Promise<void> => {
      this.#writers.delete(key)
      stopListening()
      await unlock()
    }
    this.#writers.set(key, { writer, release })
    stopListening = onAbort(writer, () => void release().catch(() => {}))
  }

  async releaseAll(): Promise<void> {
    const own = [...this.#writers.values(), ...(this.#seat ? [this.#seat] : [])]
    const held = [...own.map(({ release }) => release), ...this.#shared.splice(0)]
    this.#seat = undefined
    await allFinished(held.map(async (release) => release()))
  }

  async #otherSeats(): Promise<string[]> {
    const names = (await unlessGone(readdir(this.#folder))) ?? []
    return names.filter((name) => /^open-\d+$/.test(name) && name !== this.#seat?.name)
  }

  async #areFree(names: readonly string[], shared: boolean): Promise<boolean> {
    for (const name of names) {
      const release = await this.#take(name, 1, undefined, shared)
      if (!release) return false
      await release()
    }
    return true
  }

  /** A copy of a store may lack the lock files. Where none can be made, no writer has been, and there is no lock. */
  async #share(name: string, signal?: AbortSignal): Promise<Release> {
    const path = join(this.#folder, name)
    try {
      if (!existsSync(path))
        await mkdir(this.#folder, { recursive: true }).then(() => writeFile(path, '', { flag: 'wx' }))
    } catch (error) {
      if (!hasCode(error, 'EEXIST')) return () => {}
    }
    return (await this.#take(name, Infinity, signal, true)) as Release
  }

  async #take(name: string, mostTries = 1, signal?: AbortSignal, shared = false): Promise<Release | undefined> {
    for (let tries = 1; ; tries++) {
      signal?.throwIfAborted()
      const release = await this.#engine.tryLock(join(this.#folder, name), shared)
      if (release || tries === mostTries) return release
      await pauseBeforeTry(tries)
    }
  }
}
