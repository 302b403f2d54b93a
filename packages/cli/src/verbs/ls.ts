import { paginate } from '#core'
import type { Invocation } from '../invocation.js'
import { type PageOptions, checkPageOptions, printAll, printPage } from '../listing.js'

/** `cairnstore ls` */
export async function ls(
  run: Invocation,
  options: PageOptions & { prefix?: string; reverse?: boolean },
  directory: string,
): Promise<void> {
  checkPageOptions(options)
  const { prefix, reverse, limit, cursor } = options
  const { signal } = run
  if (limit === undefined) {
    return run.reading(directory, ({ store }) => printAll(run, store.queryKeys({ prefix, reverse }, { signal })))
  }
  const query = { prefix, reverse, limit, cursor, signal }
  await printPage(run, await run.reading(directory, ({ store }) => paginate(store, query)))
}
