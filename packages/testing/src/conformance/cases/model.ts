import { type Datastore, type Entry, type Operation, type Query, gc, scrub, snapshot } from '#core'
import { allFinished, messageOf } from '#kit'
import { ConformanceError, equal, same, show, succeedsUnless } from '../assertions.js'
import { compareUtf8, holds, put, remove, sorted } from '../data.js'
import type { Check, Trial } from '../trial.js'

const SEGMENTS = ['a', 'b', 'a.', 'ab', 'A', '～', '😀']
const KEYS = SEGMENTS.flatMap((first) => [`/${first}`, ...SEGMENTS.slice(0, 4).map((second) => `/${first}/${second}`)])
const STEPS_SHOWN = 12

type Model = Map<string, Uint8Array>

/** What the query must give, by the contract's words. */
function select(model: Model, query: Query): Entry[] {
  const { prefix, gt, gte, lt, lte, filter, offset = 0, limit = Infinity } = query
  const entries = sorted([...model].map(([key, value]) => ({ key, value }))).filter(
    ({ key }) =>
      (prefix === undefined || key.startsWith(`${prefix}/`)) &&
      (gt === undefined || compareUtf8(key, gt) > 0) &&
      (gte === undefined || compareUtf8(key, gte) >= 0) &&
      (lt === undefined || compareUtf8(key, lt) < 0) &&
      (lte === undefined || compareUtf8(key, lte) <= 0),
  )
  if (query.reverse) entries.reverse()
  return (filter ? entries.filter(filter) : entries).slice(offset, offset + limit)
}

/** Makes the same random calls on a store and on a map. */
class Comparison {
  readonly log: string[] = []
  readonly #trial: Trial
  readonly #model: Model = new Map()
  #frozen: { view: Datastore; model: Model } | undefined

  constructor(trial: Trial) {
    this.#trial = trial
  }

  async run(steps: number): Promise<void> {
    const { random } = this.#trial
    while (this.log.length < steps) {
      // None of these is awaited before the next is made, so the store has to keep them in call order.
      await allFinished(Array.from({ length: 1 + random.below(6) }, () => this.#call()))
      if (random.oneIn(2)) await this.#query(this.#trial.store, this.#model, 'query')
      if (random.oneIn(6)) await this.#snapshot()
      if (random.oneIn(20)) await this.#interrupt()
    }
    await holds(this.#trial.store, select(this.#model, {}), 'at the end')
  }

  async #call(): Promise<void> {
    const { store, random, mayRefuseExpect } = this.#trial
    const model = this.#model
    const key = random.pick(KEYS)
    const kind = random.pick(['put', 'put', 'delete', 'batch', 'get', 'has', 'getMany', 'expect'] as const)
    const step = (...values: unknown[]): string => {
      this.log.push(`${kind}(${values.map(show).join(', ')})`)
      return this.log.at(-1) as string
    }
    const compare = async (what: string, expected: unknown, actual: Promise<unknown>): Promise<void> =>
      same(await actual, expected, what)

    switch (kind) {
      case 'put': {
        const value = this.#value()
        this.#apply([put(key, value)])
        return compare(step(key, value), undefined, store.put(key, value))
      }
      case 'delete':
        this.#apply([remove(key)])
        return compare(step(key), undefined, store.delete(key))
      case 'batch': {
        const operations = this.#someKeys().map((each) => (random.oneIn(3) ? remove(each) : put(each, this.#value())))
        this.#apply(operations)
        return compare(step(operations), undefined, store.batch(operations))
      }
      case 'get':
        return compare(step(key), model.get(key), store.get(key))
      case 'has':
        return compare(step(key), model.has(key), store.has(key))
      case 'getMany': {
        const keys = this.#someKeys()
        const values = keys.map((each) => model.get(each))
        return compare(step(keys), values, store.getMany(keys))
      }
      case 'expect': {
        if (mayRefuseExpect) return
        const expect = [{ key, value: random.oneIn(3) ? this.#value() : model.get(key) }]
        const operations = [put(key, this.#value())]
        const met = equal(expect[0]?.value, model.get(key))
        if (met) this.#apply(operations)
        return compare(
          step(operations, expect),
          met,
          succeedsUnless('ERR_CONFLICT', store.batch(operations, { expect })),
        )
      }
    }
  }

  async #query(store: Datastore, model: Model, name: string): Promise<void> {
    const { random } = this.#trial
    const query: Query = { reverse: random.oneIn(2) }
    if (random.oneIn(3)) query.prefix = `/${random.pick(SEGMENTS)}`
    for (const bound of ['gt', 'gte', 'lt', 'lte'] as const) {
      if (random.oneIn(6)) query[bound] = random.pick(KEYS) + random.pick(['', '', '/', '\0'])
    }
    if (random.oneIn(4)) query.filter = ({ value }) => value.length % 2 === 0
    if (random.oneIn(4)) query.offset = random.below(4)
    if (random.oneIn(3)) query.limit = random.below(6)
    const what = `${name}(${show(query)})`
    this.log.push(what)
    same(await store.query(query).toArray(), select(model, query), what)
  }

  /** Checks and closes the last snapshot, and takes the next. */
  async #snapshot(): Promise<void> {
    if (this.#trial.mayRefuseSnapshots) return
    if (this.#frozen) {
      const { view, model } = this.#frozen
      await this.#query(view, model, 'query on the snapshot')
      await holds(view, select(model, {}), 'of the snapshot')
      await view.close()
    }
    this.log.push('snapshot()')
    this.#frozen = { view: await snapshot(this.#trial.store), model: new Map(this.#model) }
  }

  async #interrupt(): Promise<void> {
    const { store, random } = this.#trial
    const job = random.pick([gc, scrub, undefined])
    if (job) {
      this.log.push(`${job.name}()`)
      await job(store)
    } else if (store.traits.durable) {
      this.log.push('close(), and a new instance')
      this.#frozen = undefined
      await store.close()
      await this.#trial.build()
    }
  }

  #apply(operations: readonly Operation[]): void {
    for (const operation of operations) {
      if (operation.type === 'put') this.#model.set(operation.key, operation.value)
      else this.#model.delete(operation.key)
    }
  }

  #someKeys(): string[] {
    const { random } = this.#trial
    return Array.from({ length: random.below(6) }, () => random.pick(KEYS))
  }

  #value(): Uint8Array {
    const { random, store } = this.#trial
    return random.bytes(Math.min(store.traits.maxValueBytes, random.below(random.pick([1, 8, 8, 3000]))))
  }
}

export const modelChecks: Check[] = [
  {
    name: 'seeded random calls give what a map in memory gives',
    async run(trial) {
      const comparison = new Comparison(trial)
      try {
        await comparison.run(trial.count(600))
      } catch (error) {
        const { log } = comparison
        const last = log.slice(-STEPS_SHOWN).join('\n  ')
        const message = `${messageOf(error)}\nWith seed ${trial.seed}, after ${log.length} steps. The last were:\n  ${last}`
        throw new ConformanceError(message, { cause: error })
      }
    },
  },
]
