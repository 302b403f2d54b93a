import type { Operation } from '#core'
import { type Deferred, deferred } from '#core/internal'
import { NO_PRIVILEGE, stateOf, wasRolledBack } from './failures.js'
import { sizeOf } from './writes.js'

/** More than one, so that a write which waits for a row's lock does not hold up all others. */
const STATEMENTS_IN_FLIGHT = 4
const JOINED_BYTES = 1024 * 1024
/** Of disk, memory or connections. */
const SHORTAGE = /^53/

interface Waiting extends Deferred<void> {
  operations: readonly Operation[]
  signal: AbortSignal | undefined
}

/** Joins the writes that wait at one time into one statement, and so one commit. No two of them share a key. */
export class JoinedWrites {
  readonly #write: (operations: readonly Operation[]) => Promise<void>
  /** The statements to come. The last is still being filled. */
  readonly #groups: { members: Waiting[]; bytes: number }[] = []
  #inFlight = 0

  constructor(write: (operations: readonly Operation[]) => Promise<void>) {
    this.#write = write
  }

  add(operations: readonly Operation[], signal: AbortSignal | undefined): Promise<void> {
    const waiting = { ...deferred(), operations, signal }
    const bytes = sizeOf(operations)
    const group = this.#groups.at(-1)
    if (group && group.bytes + bytes <= JOINED_BYTES) {
      group.members.push(waiting)
      group.bytes += bytes
    } else {
      this.#groups.push({ members: [waiting], bytes })
      this.#sendSoon()
    }
    return waiting.promise
  }

  /** By the next tick, the callers that one commit woke have all made their next write. */
  #sendSoon(): void {
    process.nextTick(() => {
      const group = this.#inFlight < STATEMENTS_IN_FLIGHT && this.#groups.shift()
      if (!group) return
      this.#inFlight++
      void this.#send(group.members).then(() => {
        this.#inFlight--
        if (this.#groups.length > 0) this.#sendSoon()
      })
    })
  }

  /** @param isPart - Of a group that has failed already, through the fault of some of its writes. */
  async #send(group: readonly Waiting[], isPart = false): Promise<void> {
    const members = group.filter(({ signal, reject }) => {
      if (signal?.aborted) reject(signal.reason)
      return !signal?.aborted
    })
    if (members.length === 0) return
    const operations = members.flatMap((member) => member.operations)
    try {
      await this.#write(operations)
      for (const member of members) member.resolve()
    } catch (error) {
      const mayBeOneWrite = members.length > 1 && wasRolledBack(error) && !SHORTAGE.test(stateOf(error) ?? '')
      if (mayBeOneWrite && (isPart || !(await this.#failsForAll(operations, error)))) {
        const half = members.length >> 1
        await Promise.all([this.#send(members.slice(0, half), true), this.#send(members.slice(half), true)])
      } else {
        for (const member of members) member.reject(error)
      }
    }
  }

  /** The state cannot tell a locked or forbidden table from such a row, but a write of no rows can. */
  async #failsForAll(operations: readonly Operation[], error: unknown): Promise<boolean> {
    // A delete on its own needs fewer rights than that write.
    if (stateOf(error) === NO_PRIVILEGE && operations.some(({ type }) => type === 'delete')) return false
    return this.#write([]).then(
      () => false,
      (again) => stateOf(again) === stateOf(error),
    )
  }
}
