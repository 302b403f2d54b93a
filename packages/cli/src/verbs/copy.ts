import type { OpenStack } from '#config/internal'
import { CorruptError, type Datastore, type Entry } from '#core'
import { keysOf, quote, sameValue } from '#kit'
import { asPut, inBatches } from '../batches.js'
import { checkPut } from '../check-put.js'
import { checkDifferent } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { checkWrite } from '../joined.js'
import { type Totals, showTotals } from '../terminal/amounts.js'

/** `cairnstore copy` */
export async function copy(run: Invocation, { prefix }: { prefix?: string }, from: string, to: string): Promise<void> {
  await checkDifferent(from, to)
  const withTarget = (use: (target: OpenStack) => Promise<Totals>): Promise<Totals> =>
    run.withStore(to, use, { readOnly: false })
  const totals = await run.reading(from, async ({ store }) => {
    const source = new Source(run, store, prefix)
    if (run.dryRun) return withTarget((target) => source.checkEntries(target.store))
    const { entries } = await withTarget((target) => source.copyTo(target.store))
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

  /** Finds what the target would refuse before it writes anything. */
  async copyTo(target: Datastore): Promise<Totals> {
    const takesAnySize = target.traits.maxValueBytes >= this.#store.traits.maxValueBytes
    const total = takesAnySize ? await this.#checkKeys(target) : (await this.checkEntries(target)).entries
    const copied = await this.#pass('copy', total, (batch) => target.batch(batch.map(asPut), this.#options))
    await target.sync()
    return copied
  }

  checkEntries(target: Datastore): Promise<Totals> {
    return this.#pass('count', undefined, (batch) => checkWrite(target, batch.map(asPut)))
  }

  verify(target: Datastore, name: string, total: number): Promise<Totals> {
    return this.#pass('verify', total, async (batch) => {
      const found = await target.getMany(keysOf(batch), this.#options)
      for (const [index, { key, value }] of batch.entries()) {
        if (sameValue(value, found[index])) continue
        const problem = found[index] ? 'has another value than in the source' : 'is missing'
        throw new CorruptError(`The copy is not whole: in ${name}, the key ${quote(key)} ${problem}. Keep the source.`)
      }
    })
  }

  async #checkKeys(target: Datastore): Promise<number> {
    let done = 0
    for await (const key of this.#store.queryKeys(this.#query, this.#options)) {
      await checkPut(target, key, () => this.#store.get(key, this.#options))
      this.#run.progress.show({ label: 'count', done: ++done })
    }
    return done
  }

  async #pass(label: string, total: number | undefined, visit: (batch: Entry[]) => Promise<void>): Promise<Totals> {
    const totals: Totals = { entries: 0, bytes: 0 }
    for await (const batch of inBatches(this.#store.query(this.#query, this.#options), ({ value }) => value.length)) {
      await visit(batch)
      totals.entries += batch.length
      for (const { value } of batch) totals.bytes += value.length
      this.#run.progress.show({ label, done: totals.entries, total, detail: () => showTotals(totals) })
    }
    return totals
  }
}
