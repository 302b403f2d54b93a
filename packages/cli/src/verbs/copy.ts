import { type BatchOptions, CorruptError, type Datastore, type Entry, type Operation, type ReadOptions } from '#core'
import { boundsOfPrefix, keysOf, normalizePrefix, putOf, quote, sameValue, stackOf, verifyStored } from '#kit'
import { inBatches } from '../batches.js'
import { checkPut } from '../check-put.js'
import { checkDifferent } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { checkWrite } from '../joined.js'
import { type Totals, showTotals } from '../terminal/amounts.js'

interface CopyFlags {
  prefix?: string
  ignoreDeadlines?: boolean
}

/** `cairnstore copy` */
export async function copy(
  run: Invocation,
  { prefix, ignoreDeadlines = false }: CopyFlags,
  from: string,
  to: string,
): Promise<void> {
  await checkDifferent(from, to)
  const withTarget = (use: (target: Datastore) => Promise<Totals>): Promise<Totals> =>
    run.withStore(to, ({ store }) => use(store), { readOnly: false })
  const totals = await run.reading(from, async ({ store }) => {
    const source = new Source(run, store, prefix, ignoreDeadlines)
    await source.verifyStored()
    if (run.dryRun) return withTarget((target) => source.checkEntries(target))
    const { entries } = await withTarget((target) => source.copyTo(target))
    await source.verifyStored()
    // Opened anew, so that no cache can answer for what was stored.
    return withTarget((target) => source.verify(target, to, entries))
  })
  await run.result(totals, `${run.dryRun ? 'Would copy' : 'Copied and verified'} ${showTotals(totals)}.`)
}

/** The keys to be copied, and the passes over them. */
class Source {
  readonly #run: Invocation
  readonly #store: Datastore
  readonly #query: { prefix: string | undefined; ordered: false }
  readonly #options: ReadOptions & BatchOptions
  readonly #ignoreDeadlines: boolean

  constructor(run: Invocation, store: Datastore, prefix: string | undefined, ignoreDeadlines: boolean) {
    this.#run = run
    this.#store = store
    this.#query = { prefix, ordered: false }
    // The source may hold keys that an app may not put, such as the records of a wrapper above a namespace.
    this.#options = { signal: run.signal, withBlobs: true, allowsRecords: true }
    this.#ignoreDeadlines = ignoreDeadlines
  }

  verifyStored(): Promise<void> {
    return verifyStored(this.#store, { signal: this.#run.signal, prefix: this.#query.prefix })
  }

  /** Finds what the target would refuse before it writes anything. */
  async copyTo(target: Datastore): Promise<Totals> {
    const keysSuffice = target.traits.maxValueBytes >= this.#store.traits.maxValueBytes && !stackOf(this.#store).expires
    const total = keysSuffice ? await this.#checkKeys(target) : (await this.checkEntries(target)).entries
    const copied = await this.#pass('copy', total, (batch) => target.batch(this.#puts(target, batch), this.#options))
    await target.sync()
    return copied
  }

  checkEntries(target: Datastore): Promise<Totals> {
    return this.#pass('count', undefined, (batch) => checkWrite(target, this.#puts(target, batch), this.#options))
  }

  verify(target: Datastore, name: string, total: number): Promise<Totals> {
    return this.#pass('verify', total, async (batch) => {
      const found = await target.getMany(keysOf(batch), this.#options)
      for (const [index, { key, value, expiresAt = Infinity }] of batch.entries()) {
        if (sameValue(value, found[index]) || expiresAt <= Date.now()) continue
        const problem = found[index] ? 'has another value than in the source' : 'is missing'
        throw new CorruptError(`The copy is not whole: in ${name}, the key ${quote(key)} ${problem}. Keep the source.`)
      }
    })
  }

  #puts(target: Datastore, entries: readonly Entry[]): Operation[] {
    return entries.map((entry) => putOf(target, entry, this.#ignoreDeadlines))
  }

  async #checkKeys(target: Datastore): Promise<number> {
    let done = 0
    for await (const key of this.#store.queryKeys(this.#query, this.#options)) {
      await checkPut(target, key, () => this.#store.get(key, this.#options), this.#options)
      this.#run.progress.show({ label: 'count', done: ++done })
    }
    return done
  }

  async *#entries(): AsyncGenerator<Entry> {
    const range = { ...boundsOfPrefix(normalizePrefix(this.#query.prefix ?? '')), ordered: false }
    for await (const chunk of this.#store.scan(range, this.#options)) yield* chunk
  }

  async #pass(label: string, total: number | undefined, visit: (batch: Entry[]) => Promise<void>): Promise<Totals> {
    const totals: Totals = { entries: 0, bytes: 0 }
    for await (const batch of inBatches(this.#entries(), ({ value }) => value.length)) {
      await visit(batch)
      totals.entries += batch.length
      for (const { value } of batch) totals.bytes += value.length
      this.#run.progress.show({ label, done: totals.entries, total, detail: () => showTotals(totals) })
    }
    return totals
  }
}
