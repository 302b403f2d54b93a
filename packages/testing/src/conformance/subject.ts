import type { Awaitable, Datastore } from '#core'

/** Where one store of one case keeps its data. */
export interface TestPlace {
  /** In Node, an empty folder that is removed afterwards. In a browser, a name that no other store has. */
  readonly location: string
  /** A unique name of lower-case letters and digits, fit for a table or a prefix. */
  readonly id: string
  /** Runs `cleanUp` when the case is over and its stores are closed. */
  defer(cleanUp: () => Awaitable<unknown>): void
}

/** What the conformance suite tests. */
export interface ConformanceSubject {
  /**
   * Makes a store that was never opened. A new place gives an empty store. If the store is `durable`, or declares
   * `shared` or `checksExpect`, it is called again with the same place, and must give a new instance on the same data.
   */
  create(place: TestPlace): Awaitable<Datastore>
  /**
   * Puts the wrapper under test around a store from `create`, and adds the cases for wrappers. The place is its own,
   * for any other store that it needs.
   */
  wrap?: ((child: Datastore, place: TestPlace) => Awaitable<Datastore>) | undefined
  /** The wrapper refuses writes. The suite writes to its child, and runs the cases that read. */
  readOnly?: boolean | undefined
  /** Multiplies the number of keys and steps in the larger cases. Default: 1. Try 0.1 for a slow server. */
  scale?: number | undefined
  /** Seeds the random choices. Default: 1. */
  seed?: number | undefined
}

/** One named check of the contract. Cases share nothing, so they may run in any order, or at once. */
export interface ConformanceCase {
  readonly name: string
  /** False if the store's traits or capabilities rule the case out. To learn that, it may make a store. */
  applies(): Promise<boolean>
  /** Rejects if the store breaks the contract. Resolves with `skipped` if its traits or capabilities rule it out. */
  run(): Promise<{ skipped?: string }>
}

/** A test runner's `test` or `it`. */
export type TestFunction = (name: string, body: () => Promise<void>) => unknown

/** Gives a place its location, and arranges for the removal. */
export type Locate = (id: string, defer: TestPlace['defer']) => Awaitable<string>
