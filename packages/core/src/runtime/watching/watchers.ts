import { runInEmptyContext } from '#platform'
import { onAbort } from '../../async/abort.js'
import { breathe } from '../../async/pace.js'
import type { Watcher } from '../../contract/datastore.js'
import type { Bounds } from '../../contract/ranges.js'
import type { Member } from '../stack/member.js'
import { Wait } from './wait.js'
import { WatchedKeys } from './watched-keys.js'

type Read = string | Bounds

/**
 * Called as a watcher's read starts in a store. Back ends take note of it, so no wrapper has to say how it maps keys or
 * what it reads of its own. So does a mirror, since the side that answers may miss later writes.
 */
export function watchRead(member: Member, driver: object, watcher: Watcher, reads: readonly Read[]): void {
  const { children, declared } = member
  // Only a transform wakes a watcher at a key's deadline. Any other store that expires keys has to be polled.
  if (declared.expires && !('decode' in driver)) watcher.wake(Date.now() + watcher.pollMs)
  if (children.length > 0 && !declared.link?.(0).replica) return
  if (watcher instanceof Wait) watcher.noted += reads.length
  if (!watcher.ended.aborted) ((member.watchers ??= new Watchers(member)) as Watchers).add(watcher, reads)
}

/** Those who wait for a change in one store. This process's writes wake them by key, and one poll finds the others'. */
class Watchers {
  readonly #member: Member
  readonly #keys = new WatchedKeys()
  /** Each with the functions that take its keys out. */
  readonly #all = new Map<Watcher, (() => void)[]>()
  /** The `dataVersion` at the last poll. It is unknown at first, so the first poll wakes every watcher. */
  #version: string | undefined
  #polledAt = performance.now()
  #nextPoll: { afterMs: number; timer: ReturnType<typeof setTimeout> } | undefined
  #isPolling = false

  constructor(member: Member) {
    this.#member = member
  }

  add(watcher: Watcher, reads: readonly Read[]): void {
    const removers = this.#all.get(watcher) ?? this.#admit(watcher)
    for (const read of reads) removers.push(this.#keys.add(watcher, read))
  }

  written(operations: readonly { key: string }[]): void {
    if (this.#all.size > 0) for (const { key } of operations) this.#keys.wake(key)
  }

  readonly wakeAll = (): void => {
    this.#version = undefined
    for (const watcher of this.#all.keys()) watcher.wake()
  }

  #admit(watcher: Watcher): (() => void)[] {
    const { children, declared, store, lifecycle } = this.#member
    const removers: (() => void)[] = []
    this.#all.set(watcher, removers)
    lifecycle?.closers.add(this.wakeAll)
    onAbort(watcher.ended, () => {
      for (const remove of removers) remove()
      this.#all.delete(watcher)
      if (this.#all.size === 0) this.#cancelPoll()
    })
    const hasOtherWriters = children.length === 0 && (declared.shared ?? store.traits.durable)
    if (hasOtherWriters && !declared.wakesWatchers) this.#pollWithin(watcher.pollMs)
    return removers
  }

  #pollWithin(afterMs: number): void {
    if (this.#isPolling || afterMs >= (this.#nextPoll?.afterMs ?? Infinity)) return
    this.#cancelPoll()
    const ms = Math.max(0, this.#polledAt + afterMs - performance.now())
    this.#nextPoll = { afterMs, timer: runInEmptyContext(() => setTimeout(() => void this.#poll(), ms)) }
  }

  #cancelPoll(): void {
    clearTimeout(this.#nextPoll?.timer)
    this.#nextPoll = undefined
  }

  async #poll(): Promise<void> {
    this.#nextPoll = undefined
    this.#isPolling = true
    this.#polledAt = performance.now()
    // If the store is out of reach, the watchers' own reads will say so.
    const version = await this.#member.declared.dataVersion?.().catch(() => undefined)
    if (version === undefined || version !== this.#version) {
      this.#version = version
      for (const watcher of [...this.#all.keys()]) {
        watcher.wake()
        await breathe()
      }
    }
    this.#isPolling = false
    for (const { pollMs } of this.#all.keys()) this.#pollWithin(pollMs)
  }
}
