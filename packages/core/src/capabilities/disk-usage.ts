import { checkOptions } from '../datastore/arguments.js'
import type { CallOptions, Datastore } from '../datastore/datastore.js'
import { asDatastoreError } from '../errors.js'
import { type Member, memberOf } from '../stack/member.js'
import { walk, whyUnavailable } from '../stack/walk.js'
import { type PersistentDatastore, isPersistentDatastore } from './capabilities.js'

const COUNTED = Symbol('cairnstore.counted')

/**
 * The bytes that the stores in the stack take up, each counted once. A wrapper's own `diskUsage` is added to its
 * children's, unless it counts them itself, passing its options to this or to their `diskUsage`.
 */
export async function diskUsage(store: Datastore, options: CallOptions = {}): Promise<number> {
  const root = memberOf(store)
  checkOptions(options)
  await root.lifecycle?.ready(options)
  const counted = countedSoFar(options) ?? new Set()
  const passed = { ...options, [COUNTED]: counted }
  let total = 0
  for (const place of walk(root)) {
    const { member, path } = place
    if (!isPersistentDatastore(member.store) || counted.has(member) || whyUnavailable(place)) continue
    counted.add(member)
    options.signal?.throwIfAborted()
    await member.lifecycle?.ready(options)
    try {
      total += await member.store.diskUsage(passed)
    } catch (error) {
      throw asDatastoreError(error, path, options.signal)
    }
  }
  return total
}

/** The `diskUsage` that `owner` has, made to tell the helper when a wrapper asks it directly. */
export function countedDiskUsage(member: Member, owner: object): PersistentDatastore['diskUsage'] {
  return (options) => {
    countedSoFar(options)?.add(member)
    return (owner as PersistentDatastore).diskUsage.call(member.store, options)
  }
}

function countedSoFar(options: CallOptions | undefined): Set<Member> | undefined {
  return (options as { [COUNTED]?: Set<Member> } | undefined)?.[COUNTED]
}
