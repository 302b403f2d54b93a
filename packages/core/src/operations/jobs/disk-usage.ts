import { asDatastoreError } from '../../base/back-end-driver.js'
import { checkOptions } from '../../contract/arguments.js'
import { type DiskUsageOptions, isPersistentDatastore } from '../../contract/capabilities.js'
import type { Datastore } from '../../contract/datastore.js'
import { memberOf } from '../../runtime/stack/member.js'
import { walk, whyUnavailable } from '../../runtime/stack/routes.js'

/**
 * The bytes that the stores in the stack take up, each counted once. A wrapper's own `diskUsage` is added to its
 * children's, unless it counts them itself, passing its options to this or to their `diskUsage`.
 */
export async function diskUsage(store: Datastore, options: DiskUsageOptions = {}): Promise<number> {
  const root = memberOf(store)
  checkOptions(options)
  await root.lifecycle?.ready(options)
  const counted = options.counted ?? new Set()
  const passed = { ...options, counted }
  let total = 0
  for (const [member, routes] of walk(root)) {
    if (!isPersistentDatastore(member.store) || counted.has(member.store) || whyUnavailable(routes)) continue
    counted.add(member.store)
    options.signal?.throwIfAborted()
    await member.lifecycle?.ready(options)
    try {
      total += await member.store.diskUsage(passed)
    } catch (error) {
      throw asDatastoreError(error, routes[0].path, options.signal)
    }
  }
  return total
}
