import { type Awaitable, BaseDatastore, type Datastore, type Entry, check, findCapability, scrub } from '#core'
import { checkStore, declarationsOf, lifecycleOf, routesOf } from '#kit'
import { SeededRandom } from '../seeded-random.js'
import { ConformanceError } from './assertions.js'
import { entriesFor, puts } from './data.js'
import type { Need } from './needs.js'
import type { ConformanceSubject, Locate, TestPlace } from './subject.js'

/** One check of the contract. */
export interface Check {
  name: string
  /** Which stores it fits. Default: those that take writes. */
  fits?: 'any store' | 'read-only stores'
  /** Goes between a wrapper under test and its child. */
  spy?(child: Datastore): Datastore
  needs?: Need
  /** A sentence on what is usually wrong with a store that fails it. */
  cause?: string
  run(trial: Trial): Promise<void>
}

/** The stores of one run of one case, from their making to their removal. */
export class Trial {
  /** The store under test. */
  store!: Datastore
  /** What the wrapper under test was given; without one, the store itself. */
  child!: Datastore
  readonly seed: number
  readonly random: SeededRandom
  readonly readOnly: boolean

  readonly #subject: ConformanceSubject
  readonly #check: Check
  readonly #locate: Locate
  readonly #places = new Map<string, TestPlace>()
  readonly #cleanUps: (() => Awaitable<unknown>)[] = []
  readonly #made: Datastore[] = []

  constructor(subject: ConformanceSubject, check: Check, locate: Locate) {
    this.#subject = subject
    this.#check = check
    this.#locate = locate
    this.seed = subject.seed ?? 1
    this.random = new SeededRandom(this.seed)
    this.readOnly = subject.readOnly ?? false
  }

  /** Whether the store has what the check needs. */
  async applies(): Promise<boolean> {
    const { needs } = this.#check
    return !needs || (await this.#withStore(async () => needs(this))) === undefined
  }

  /** Runs the check, then `check` and `scrub` on what it leaves. Gives the reason if it is ruled out. */
  run(): Promise<string | undefined> {
    return this.#withStore(async () => {
      const skipped = await this.#check.needs?.(this)
      if (skipped) return skipped
      await this.#check.run(this).catch((error: unknown) => {
        const { cause } = this.#check
        if (!cause || !(error instanceof ConformanceError)) throw error
        throw new ConformanceError(`${error.message}\nThe usual cause: ${cause}`, { cause: error })
      })
      await this.store.open()
      await check(this.store)
      await scrub(this.store)
      return undefined
    })
  }

  /** Cleans up whatever happens. The first failure is the one that is thrown. */
  async #withStore(work: () => Promise<string | undefined>): Promise<string | undefined> {
    const failures: unknown[] = []
    let skipped: string | undefined
    try {
      await this.build()
      skipped = await work()
    } catch (error) {
      failures.push(error)
    }
    for (const step of [...this.#cleanUps, ...this.#made.map((store) => () => store.close())].reverse()) {
      try {
        await step()
      } catch (error) {
        failures.push(error)
      }
    }
    if (failures.length > 0) throw failures[0]
    return skipped
  }

  /** Makes the store under test. After the first time, it is a new instance in the same place, or in the one named. */
  async build(where = 'first'): Promise<Datastore> {
    const created = await this.#subject.create(await this.place(`${where} store`))
    checkStore('What create returns', created)
    this.#made.push(created)
    this.store = this.child = this.#check.spy?.(created) ?? created
    if (this.#subject.wrap) {
      this.store = await this.#subject.wrap(this.child, await this.place(`${where} wrapper`))
      checkStore('What wrap returns', this.store)
      this.#made.push(this.store)
    }
    return this.store
  }

  /** Where to write what the store under test is to read. */
  get writer(): Datastore {
    return this.readOnly ? this.child : this.store
  }

  /** Stores an entry for each key, and returns them. */
  async fill(keys: readonly string[]): Promise<Entry[]> {
    const entries = entriesFor(keys)
    await this.store.open()
    await this.writer.batch(puts(entries))
    return entries
  }

  /** A number of keys or steps, scaled as the subject asks. */
  count(atFullScale: number): number {
    return Math.max(4, Math.round(atFullScale * (this.#subject.scale ?? 1)))
  }

  /** Every store in the stack. */
  get stack(): Datastore[] {
    return findCapability(this.store, (_store): _store is Datastore => true).map(({ store }) => store)
  }

  /** The stack holds a store that extends neither base class, which may refuse `expect` and snapshots. */
  get handWritten(): boolean {
    return !this.stack.every(lifecycleOf)
  }

  /** A shared store without atomic batches, such as S3, can check at most the one key that it writes. */
  get mayRefuseExpect(): boolean {
    const isLimited = (store: Datastore): boolean => {
      const { shared, checksExpect, remote } = declarationsOf(store)
      return shared === true && !remote && !(checksExpect && store.traits.atomicBatch)
    }
    return this.handWritten || this.stack.some(isLimited)
  }

  get mayRefuseSnapshots(): boolean {
    const emulating = this.stack.filter((store) => store instanceof BaseDatastore && !Reflect.get(store, '_snapshot'))
    return this.handWritten || emulating.map(declarationsOf).some(({ shared, expires }) => shared || expires)
  }

  /** Keys may land in different stores, so the stack may accept more than its traits promise, or refuse to join them. */
  get branches(): boolean {
    return routesOf(this.store).some(({ steps }) => steps.some(({ parent, index }) => index > 0 && lifecycleOf(parent)))
  }

  async place(name: string): Promise<TestPlace> {
    let place = this.#places.get(name)
    if (!place) {
      const id = `t${crypto.randomUUID().replaceAll('-', '').slice(0, 16)}`
      const defer: TestPlace['defer'] = (cleanUp) => void this.#cleanUps.push(cleanUp)
      place = { id, defer, location: await this.#locate(id, defer) }
      this.#places.set(name, place)
    }
    return place
  }
}
