// A work queue with leases. A job's key starts with the time when it is due, and taking it moves it to the time when its
// lease ends. So the job of a consumer that died is simply due again.

import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  type Datastore,
  type FullTransaction,
  type TypedDatastore,
  key,
  parseKey,
  transaction,
  typed,
  watch,
} from 'cairnstore'
import { cbor } from 'cairnstore/cbor'

const LONGEST_TIMER_MS = 2 ** 31 - 1

export interface Job<T> {
  payload: T
  /** How often it has been taken. */
  deliveries: number
}

/** A job that was taken. Its key is the proof: once the job has moved on, nothing is there. */
export interface Lease<T> extends Job<T> {
  key: string
}

export class Queue<T> {
  readonly #jobs: TypedDatastore<Job<T>>
  readonly #name: string
  readonly #maxDeliveries: number

  constructor(store: Datastore, name: string, maxDeliveries = 5) {
    this.#jobs = typed<Job<T>>(store, cbor)
    this.#name = name
    this.#maxDeliveries = maxDeliveries
  }

  add(payload: T, delayMs = 0): Promise<void> {
    return this.#jobs.put(this.#dueIn(delayMs), { payload, deliveries: 0 })
  }

  /** The job that has been due for longest, which no other consumer gets for `leaseMs`. */
  async take(leaseMs: number): Promise<Lease<T> | undefined> {
    for (;;) {
      const taken = await transaction(this.#jobs, async (tx) => {
        const prefix = key(this.#name, 'due')
        const [first] = await tx.query({ prefix, lt: prefix + key(new Date(Date.now() + 1)), limit: 1 }).toArray()
        if (!first) return undefined
        const { payload, deliveries } = first.value
        if (deliveries < this.#maxDeliveries)
          return this.#move(tx, first.key, { payload, deliveries: deliveries + 1 }, leaseMs)
        // A job that kills its consumers must not do so for ever.
        tx.delete(first.key)
        tx.put(key(this.#name, 'failed', randomUUID()), first.value)
        return 'failed'
      })
      if (taken !== 'failed') return taken
    }
  }

  /** As `take`, but it waits for a job. */
  async next(leaseMs: number, signal?: AbortSignal): Promise<Lease<T>> {
    for (;;) {
      await this.#untilDue(signal)
      const taken = await this.take(leaseMs)
      if (taken) return taken
    }
  }

  /** A new lease that ends in `leaseMs`; with 0, the job is given back. `undefined` if it has gone to another consumer. */
  renew(lease: Lease<T>, leaseMs: number): Promise<Lease<T> | undefined> {
    return transaction(this.#jobs, async (tx) => {
      const job = await tx.get(lease.key)
      return job && this.#move(tx, lease.key, job, leaseMs)
    })
  }

  /** Removes the job and keeps what `record` writes, both or neither. False if it has gone to another consumer. */
  finish(lease: Lease<T>, record?: (tx: FullTransaction) => Promise<void> | void): Promise<boolean> {
    return transaction(this.#jobs.store, async (tx) => {
      if (!(await tx.get(lease.key))) return false
      tx.delete(lease.key)
      await record?.(tx)
      return true
    })
  }

  /** The jobs that were taken `maxDeliveries` times, and never finished. */
  async *failed(): AsyncGenerator<T> {
    for await (const { value } of this.#jobs.query({ prefix: key(this.#name, 'failed') })) yield value.payload
  }

  /** Sleeps until the first job's time, and starts over whenever another job becomes the first. */
  async #untilDue(signal: AbortSignal | undefined): Promise<void> {
    const firstDue = async (tx: FullTransaction<Job<T>>): Promise<number> => {
      const [first] = await tx.queryKeys({ prefix: key(this.#name, 'due'), limit: 1 }).toArray()
      return first === undefined ? Infinity : Number(parseKey(first)[2])
    }
    const times = watch(this.#jobs, firstDue, { signal })
    const done = new AbortController()
    try {
      for (let step = await times.next(); !step.done && step.value > Date.now();) {
        const due = sleep(Math.min(step.value - Date.now(), LONGEST_TIMER_MS), undefined, { signal: done.signal })
        const changed = await Promise.race([times.next(), due])
        if (!changed) return
        step = changed
      }
    } finally {
      done.abort()
      await times.return?.()
    }
  }

  #move(tx: FullTransaction<Job<T>>, from: string, job: Job<T>, ms: number): Lease<T> {
    const to = this.#dueIn(ms)
    tx.delete(from)
    tx.put(to, job)
    return { ...job, key: to }
  }

  #dueIn(ms: number): string {
    return key(this.#name, 'due', new Date(Date.now() + ms), randomUUID())
  }
}
