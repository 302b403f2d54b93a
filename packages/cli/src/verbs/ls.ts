import { paginate } from '#core'
import type { Invocation } from '../invocation.js'
import { pointToParts } from '../key-parts.js'
import { type ListOptions, Listing } from '../listing.js'

/** `cairnstore ls` */
export async function ls(
  run: Invocation,
  options: ListOptions & { prefix?: string; reverse?: boolean },
  directory: string,
): Promise<void> {
  const listing = new Listing(run, options)
  const { prefix, reverse, limit, cursor } = options
  const { signal } = run
  await run.reading(directory, async ({ store }) => {
    const hasAny =
      limit === undefined
        ? await listing.printAll(store[listing.showsValues ? 'query' : 'queryKeys']({ prefix, reverse }, { signal }))
        : await listing.printPage(await paginate(store, { prefix, reverse, limit, cursor, signal }))
    if (!hasAny) await pointToParts(run, store, prefix, 'prefix')
  })
}
