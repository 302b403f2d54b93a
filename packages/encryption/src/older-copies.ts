import { hexToUint8Array, includes } from 'uint8array-extras'
import type { CallOptions, Datastore } from '#core'
import { type RecordKeeper, breathe, declarationsOf, routesOf } from '#kit'
import { headerOf } from './header.js'

/**
 * Once no value that the child shows needs an older secret: what beneath it may still bring such a value back.
 *
 * @param older - The ids of those secrets.
 * @param wasResumed - The pass ran in slices. Between two, a rollback may have put an old value behind it.
 */
export async function whatMayHoldOlder(
  child: Datastore,
  older: readonly string[],
  wasResumed: boolean,
  options: CallOptions,
): Promise<string | undefined> {
  for (const { store, steps } of routesOf(child)) {
    const { type } = store.traits
    const { records, remote } = declarationsOf(store)
    const behind = steps.find(({ link }) => link.replica && link.replica().state !== 'current')
    if (behind) return `a side of the ${behind.parent.traits.type} beneath is not current. Run scrub, then gc`
    if (remote) return `gc cannot see what the ${type} store beneath keeps`
    if (!records) continue
    const history = `the history of the ${type} beneath`
    const encoder = steps.find(({ link }) => link.transformsValues)?.parent.traits.type
    if (encoder) return `gc cannot look into ${history}, through the ${encoder} wrapper`
    if (await mentions(records, older, options)) return `${history} has values from before. Run gc once they are pruned`
    if (wasResumed) return `only a gc that runs in one piece can check ${history}`
  }
  return undefined
}

/**
 * Whether any record has an older secret's header. Records are opaque, but a record that can bring a value back holds
 * that value's bytes, header included.
 */
async function mentions(records: RecordKeeper, older: readonly string[], options: CallOptions): Promise<boolean> {
  const headers = older.map((id) => headerOf(hexToUint8Array(id)))
  for await (const chunk of records.read(options)) {
    if (chunk.some(({ value }) => headers.some((header) => includes(value, header)))) return true
    await breathe()
  }
  return false
}
