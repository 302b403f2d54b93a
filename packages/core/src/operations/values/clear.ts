import { checkOptions, checkStore } from '../../contract/arguments.js'
import type { CallOptions, Datastore } from '../../contract/datastore.js'
import { InvalidArgumentError } from '../../contract/errors.js'
import { quote } from '../../contract/messages.js'
import { rangeOfQuery } from '../../contract/query.js'
import { checkSelection } from '../../contract/stray-names.js'

/** Options of `clear`. */
export interface ClearOptions extends CallOptions {
  /** Only the keys beneath it, as in a query. Default: all. */
  prefix?: string | undefined
  /** The deletes are on stable storage before the promise resolves. */
  sync?: boolean | undefined
}

const KEYS_PER_BATCH = 1000

/** Deletes every key, or those beneath a prefix, in batches. Resolves with their number. It is not atomic. */
export async function clear(store: Datastore, options: ClearOptions = {}): Promise<number> {
  checkStore('The store', store)
  checkOptions(options)
  // To ignore a misspelt prefix, a bound or a dry run would delete more than was meant.
  checkSelection('clear', options, ['prefix'])
  const refused = ['dryRun', 'expect', 'expectRanges', 'atomic', 'ttlMs', 'expiresAt', 'snapshot', 'readOnly'].find(
    (name) => Reflect.get(options, name),
  )
  if (refused) throw new InvalidArgumentError(`clear takes prefix, but no ${quote(refused)}. Nothing was deleted.`)

  const { prefix, ...passed } = options
  let deleted = 0
  for await (const chunk of store.scan(
    { ...rangeOfQuery({ prefix, ordered: false }), keysOnly: true },
    { ...passed, withBlobs: true },
  )) {
    for (let start = 0; start < chunk.length; start += KEYS_PER_BATCH) {
      const operations = chunk.slice(start, start + KEYS_PER_BATCH).map(({ key }) => ({ type: 'delete' as const, key }))
      await store.batch(operations, passed)
    }
    deleted += chunk.length
  }
  return deleted
}
