import { checkOptions, checkStore } from '../../contract/arguments.js'
import type { CallOptions, Datastore } from '../../contract/datastore.js'
import { rangeOfQuery } from '../../contract/query.js'
import { checkSelection } from '../../contract/stray-names.js'

/** Options of `usage`. */
export interface UsageOptions extends CallOptions {
  /** Only the keys beneath it, as in a query. Default: all. */
  prefix?: string | undefined
}

/** Counts the live keys and the bytes of their values, as the store shows them. It reads them all. */
export async function usage(store: Datastore, options: UsageOptions = {}): Promise<{ keys: number; bytes: number }> {
  checkStore('The store', store)
  checkOptions(options)
  checkSelection('usage', options, ['prefix'])

  const { prefix, ...passed } = options
  const total = { keys: 0, bytes: 0 }
  for await (const chunk of store.scan(rangeOfQuery({ prefix, ordered: false }), { ...passed, withBlobs: true })) {
    total.keys += chunk.length
    for (const { value } of chunk) total.bytes += value.length
  }
  return total
}
