import type { Entry, KeyPart } from '#core'
import { type Lookup, lookup as find, lookupPage } from '#indexes'
import type { Invocation } from '../invocation.js'
import { type PageOptions, checkPageOptions, printAll, printPage } from '../listing.js'

/** `cairnstore lookup` */
export async function lookup(
  run: Invocation,
  options: Lookup & PageOptions,
  directory: string,
  index: string,
  equals: KeyPart[] | undefined,
): Promise<void> {
  checkPageOptions(options)
  const { gt, gte, lt, lte, reverse, limit, cursor } = options
  const query = { equals, gt, gte, lt, lte, reverse, signal: run.signal }
  if (limit === undefined)
    return run.reading(directory, ({ store }) => printAll(run, keysIn(find(store, index, query))))
  await printPage(
    run,
    await run.reading(directory, ({ store }) => lookupPage(store, index, { ...query, limit, cursor })),
  )
}

async function* keysIn(entries: AsyncIterable<Entry>): AsyncGenerator<string> {
  for await (const { key } of entries) yield key
}
