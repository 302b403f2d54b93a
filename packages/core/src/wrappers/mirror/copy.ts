import type { CallOptions, Operation } from '../../datastore/datastore.js'
import { UnsupportedError } from '../../errors.js'
import { memberOf } from '../../stack/member.js'
import { listenForDeadlines } from '../expiring/deadlines.js'
import { ExpiringDatastore } from '../expiring/expiring-datastore.js'
import { preflightOn } from '../wrapping-datastore.js'
import { type Side, ownOptions } from './side.js'

/** A key's right value, and a side that has it. */
export interface Copy {
  key: string
  value: Uint8Array | undefined
  from: Side
}

/** Makes a side hold these values, in one batch. Where the sides expire keys, each copy keeps its deadline. */
export async function copyTo(side: Side, copies: readonly Copy[], options: CallOptions): Promise<void> {
  const own = ownOptions(options)
  const expires = memberOf(side.store)
    .subtree()
    .some(({ store }) => store instanceof ExpiringDatastore)
  const byDeadline = new Map<number | undefined, Operation[]>()
  for (const { key, value, from } of copies) {
    const operation: Operation = value ? { type: 'put', key, value } : { type: 'delete', key }
    const deadline = expires && value && takesTtl(side, operation) ? await deadlineOn(from, key, own) : undefined
    const group = byDeadline.get(deadline)
    if (group) group.push(operation)
    else byDeadline.set(deadline, [operation])
  }
  for (const [deadline, operations] of byDeadline) {
    const ttlMs = deadline === undefined ? undefined : Math.max(0, deadline - Date.now())
    await side.store.batch(operations, { ...own, ttlMs })
  }
}

/** Under a mount, only some keys may. */
function takesTtl(side: Side, operation: Operation): boolean {
  try {
    preflightOn(side.store, [operation], { ttlMs: Infinity })
    return true
  } catch (error) {
    if (error instanceof UnsupportedError) return false
    throw error
  }
}

async function deadlineOn(side: Side, key: string, options: CallOptions): Promise<number> {
  let earliest = Infinity
  const noting = listenForDeadlines(options, (deadline) => {
    earliest = Math.min(earliest, deadline)
  })
  // If it is gone by now, it has just expired.
  return (await side.store.get(key, noting)) ? earliest : 0
}
