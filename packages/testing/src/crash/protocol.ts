import type { Awaitable, Datastore } from '#core'
import type { Contents, Write } from './workload.js'

/** What a process can be killed in. `open` is the recovery from the kill before; `repair` follows `damage`. */
export type CrashPhase = 'writes' | 'open' | 'check' | 'scrub' | 'gc' | 'repair'

/** What the module that is given to `crashTest` exports. */
export interface CrashSubject {
  /** A new instance of a durable store on the data in this folder, which is empty at first. */
  create(location: string): Awaitable<Datastore>
  /**
   * Harms the closed store in a way that `open` and `scrub` repair without loss. `below(n)` gives a seeded whole
   * number under `n`.
   */
  damage?(location: string, below: (bound: number) => number): Awaitable<void>
}

/** What one process is to do. */
export interface Assignment {
  module: string
  location: string
  seed: number
  /** What to repeat until it is killed. Without one, it verifies the store and ends. */
  phase: CrashPhase | undefined
  /** An earlier process was killed before it had repaired its damage. */
  damaged: boolean
}

/** What a process tells the harness, a line of JSON each. */
export type Message =
  | { kind: 'ready'; phases: CrashPhase[] }
  | { kind: 'enter' | 'leave'; phase: CrashPhase }
  | { kind: 'damaging' }
  | { kind: 'contents'; contents: Contents }
  | { kind: 'begin'; write: Write }
  | { kind: 'acknowledged'; lane: number }
  | { kind: 'unfit' | 'failed'; message: string }

/** Where those lines go. The standard streams stay the store's own. */
export const MESSAGES_FD = 3
