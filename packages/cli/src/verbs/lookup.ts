import type { KeyPart } from '#core'
import { type Lookup, lookup as find, lookupPage } from '#indexes'
import type { Invocation } from '../invocation.js'
import { type ListOptions, Listing } from '../listing.js'

/** `cairnstore lookup` */
export async function lookup(
  run: Invocation,
  options: Lookup & ListOptions,
  directory: string,
  index: string,
  equals: KeyPart[] | undefined,
): Promise<void> {
  const listing = new Listing(run, options)
  const { gt, gte, lt, lte, reverse, limit, cursor } = options
  const query = { equals, gt, gte, lt, lte, reverse, signal: run.signal }
  await run.reading(directory, async ({ store }) =>
    limit === undefined
      ? listing.printAll(find(store, index, query))
      : listing.printPage(await lookupPage(store, index, { ...query, limit, cursor })),
  )
}
