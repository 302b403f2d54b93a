import { type TimedEntry, scanWithDeadlines } from '#backup/internal'
import { CorruptError, type Datastore } from '#core'
import { boundsOfPrefix, keysOf, normalizePrefix, quote, sameValue, verifyStored } from '#kit'
import { inBatches } from '../batches.js'
import { CopyTarget } from '../copy-target.js'
import { checkDifferent } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { hasExpiry } from '../joined.js'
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
  const withTarget = (use: (target: CopyTarget) => Promise<Totals>): Promise<Totals> =>
    run.withStore(to, ({ store }) => use(new CopyTarget(store, ignoreDeadlines)), { readOnly: false })
  const totals = await run.reading(from, async ({ store }) => {
    const source = new Source(run, store, prefix)
    await source.verifyStored()
    if (run.dryRun) return withTarget((target) => source.checkEntries(target))
    const { entries } = await withTarget((target) => source.copyTo(target))
    await source.verifyStored()
    // Opened anew, so that no cache can answer for what was stored.
    return withTarget((target) => source.verify(target.store, to, entries))
  })
  await run.result(totals, `${run.dryRun ? 'Would copy' : 'Copied and verified'} ${showTotals(totals)}.`)
}

/** The keys to be copied, and the passes over them. */
class Source {
  readonly #run: Invocation
  readonly #store: Datastore
  readonly #query: { prefix: string | undefined; ordered: false }
  readonly #options: { signal: AbortSignal }

  constructor(run: Invocation, store: Datastore, prefix: string | undefined) {
    this.#run = run
    this.#store = store
    this.#query = { prefix, ordered: false }
    this.#options = { signal: run.signal }
  }

  verifyStored(): Promise<void> {
    return verifyStored(this.#store, { ...this.#options, prefix: this.#query.prefix })
  }

  /** Finds what the target would refuse before it writes anything. */
  async copyTo(target: CopyTarget): Promise<Totals> {
    const keysSuffice = target.store.traits.maxValueBytes >= this.#store.traits.maxValueBytes && !hasExpiry(this.#store)
    const total = keysSuffice ? await this.#checkKeys(target) : (await this.checkEntries(target)).entries
    const copied = await this.#pass('copy', total, (batch) => target.write(batch, this.#options))
    await target.store.sync()
    return copied
  }

  checkEntries(target: CopyTarget): Promise<Totals> {
    return this.#pass('count', undefined, (batch) => target.check(batch))
  }

  verify(target: Datastore, name: string, total: number): Promise<Totals> {
    return this.#pass('verify', total, async (batch) => {
      const found = await target.getMany(keysOf(batch), this.#options)
      for (const [index, { key, value, deadline = Infinity }] of batch.entries()) {
        if (sameValue(value, found[index]) || deadline <= Date.now()) continue
        const problem = found[index] ? 'has another value than in the source' : 'is missing'
        throw new CorruptError(`The copy is not whole: in ${name}, the key ${quote(key)} ${problem}. Keep the source.`)
      }
    })
  }

  async #checkKeys(target: CopyTarget): Promise<number> {
    let done = 0
    for await (const key of this.#store.queryKeys(this.#query, this.#options)) {
      await target.checkKey(key, () => this.#store.get(key, this.#options))
      this.#run.progress.show({ label: 'count', done: ++done })
    }
    return done
  }

  async *#entries(): AsyncGenerator<TimedEntry> {
    const range = { ...boundsOfPrefix(normalizePrefix(this.#query.prefix ?? '')), ordered: false }
    for await (const chunk of scanWithDeadlines(this.#store, range, this.#options)) yield* chunk
  }

  async #pass(
    label: string,
    total: number | undefined,
    visit: (batch: TimedEntry[]) => Promise<void>,
  ): Promise<Totals> {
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
