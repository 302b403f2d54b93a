import { realpath } from 'node:fs/promises'
import { CorruptError, type Datastore, type Entry, InvalidArgumentError } from '#core'
import { keysOf, preflightOn, quote, sameValue } from '#core/internal'
import { asPut, inBatches } from '../batches.js'
import type { Invocation } from '../invocation.js'
import { type Totals, showTotals } from '../terminal/amounts.js'

/** `cairnstore copy` */
export async function copy(run: Invocation, { prefix }: { prefix?: string }, from: string, to: string): Promise<void> {
  const [source, target] = await Promise.all([from, to].map((path) => realpath(path).catch(() => undefined)))
  if (source !== undefined && source === target) throw new InvalidArgumentError(`${from} and ${to} are the same store.`)

  const totals = await run.withStore(from, async ({ store }) => {
    const pass = passOver(run, store, prefix)
    const planned = await run.withStore(to, async ({ store: other }) => {
      // What the target would refuse is found before anything is written. Values matter only if it takes smaller ones.
      const keysOnly = !run.dryRun && other.traits.maxValueBytes >= store.traits.maxValueBytes
      const all = await pass({ label: 'count', keysOnly }, (batch) => preflightOn(other, batch.map(asPut), {}))
      if (run.dryRun) return all
      await pass({ label: 'copy', total: all.entries }, (batch) =>
        other.batch(batch.map(asPut), { signal: run.signal }),
      )
      await other.sync()
      return all
    })
    if (run.dryRun) return planned
    // Opened anew, so that no cache can answer for what was stored.
    return run.withStore(to, ({ store: other }) =>
      pass({ label: 'verify', total: planned.entries }, (batch) => verify(batch, other, to, run.signal)),
    )
  })
  await run.result(totals, `${run.dryRun ? 'Would copy' : 'Copied and verified'} ${showTotals(totals)}.`)
}

type Pass = (
  step: { label: string; total?: number; keysOnly?: boolean },
  visit: (batch: Entry[]) => Promise<void> | void,
) => Promise<Totals>

/** A way to go through the source in batches, with progress. */
function passOver(run: Invocation, store: Datastore, prefix: string | undefined): Pass {
  const query = { prefix, ordered: false }
  const options = { signal: run.signal }
  async function* withoutValues(): AsyncGenerator<Entry> {
    const value = new Uint8Array()
    for await (const key of store.queryKeys(query, options)) yield { key, value }
  }

  return async ({ label, total, keysOnly }, visit) => {
    const totals: Totals = { entries: 0, bytes: 0 }
    const entries = keysOnly ? withoutValues() : store.query(query, options)
    for await (const batch of inBatches(entries, ({ value }) => value.length)) {
      await visit(batch)
      totals.entries += batch.length
      for (const { value } of batch) totals.bytes += value.length
      run.progress.show({ label, done: totals.entries, total, detail: keysOnly ? undefined : () => showTotals(totals) })
    }
    return totals
  }
}

async function verify(batch: Entry[], target: Datastore, name: string, signal: AbortSignal): Promise<void> {
  const found = await target.getMany(keysOf(batch), { signal })
  for (const [index, { key, value }] of batch.entries()) {
    if (sameValue(value, found[index])) continue
    const problem = found[index] ? 'has another value than the source' : 'is missing'
    throw new CorruptError(`The copy is not whole: in ${name}, the key ${quote(key)} ${problem}. Keep the source.`)
  }
}
