import pDefer from 'p-defer'

/** The jobs that have asked for one store and not yet ended, oldest first. */
export type JobQueue<Member> = Set<Ticket<Member>>

/** A job's place in the queues of a store and of all beneath it. It joins them at one moment, so no two jobs cross. */
export class Ticket<Member> {
  readonly members: readonly Member[]
  readonly online: boolean
  readonly #queues: readonly JobQueue<Member>[]
  readonly #turn = pDefer<void>()

  constructor(members: readonly Member[], online: boolean, queueOf: (member: Member) => JobQueue<Member>) {
    this.members = members
    this.online = online
    this.#queues = members.map(queueOf)
    for (const queue of this.#queues) queue.add(this)
    this.#check()
  }

  /** Resolves when it is first in all its queues. */
  get turn(): Promise<void> {
    return this.#turn.promise
  }

  end(): void {
    for (const queue of this.#queues) queue.delete(this)
    for (const next of new Set(this.#queues.map(([first]) => first))) if (next) next.#check()
  }

  #check(): void {
    if (this.#queues.every(([first]) => first === this)) this.#turn.resolve()
  }
}

/**
 * These stores and those of the online jobs that share any of them, in lock order. Such a job may await the calls in
 * flight in its wrapper, so whoever waits for it must not hold just the gates beneath that wrapper.
 */
export function withOnlineJobs<Member extends { number: number }>(
  members: readonly Member[],
  queueOf: (member: Member) => JobQueue<Member>,
): Member[] {
  const found = new Set(members)
  for (const member of found) {
    for (const ticket of queueOf(member)) if (ticket.online) for (const each of ticket.members) found.add(each)
  }
  return [...found].sort((a, b) => b.number - a.number)
}
