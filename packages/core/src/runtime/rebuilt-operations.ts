// A `batch` that was written before operations had a `ttlMs` may build them anew without it, and nothing beneath could
// tell. So such a batch is refused on its way in.

import type { BatchOptions, Datastore, Operation } from '../contract/datastore.js'
import { hasOwnTtl } from '../contract/deadlines.js'
import { UnsupportedError } from '../contract/errors.js'
import type { Member } from './stack/member.js'

const keeping = new WeakSet<object>()

/** Marks a class's own `batch` as one that keeps each operation's `ttlMs`, as a spread does. */
export function passesOperationsOn(prototype: Pick<Datastore, 'batch'>): void {
  keeping.add(prototype)
}

/** Has the store refuse such a batch if a class between its own and `base` overrides `batch`, and is not marked. */
export function guardOverriddenBatch(member: Member, base: object): void {
  const { store } = member
  const prototype = Object.getPrototypeOf(store) as Datastore
  for (let each: object = prototype; each !== base; each = Object.getPrototypeOf(each) as object) {
    member.mayDropTtls ||= Object.hasOwn(each, 'batch') && !keeping.has(each)
  }
  if (!member.mayDropTtls) return
  const value = (operations: readonly Operation[], ...rest: [BatchOptions?]): Promise<void> => {
    const refusal = refusalOfTtls(member, operations)
    return refusal ? Promise.reject(refusal) : prototype.batch.call(store, operations, ...rest)
  }
  Object.defineProperty(store, 'batch', { value, writable: true, configurable: true })
}

/** The operations need not have been validated. */
export function refusalOfTtls(member: Member, operations: readonly Operation[]): UnsupportedError | undefined {
  if ((member.lifecycle && !member.mayDropTtls) || !Array.isArray(operations) || !operations.some(hasOwnTtl)) return
  const advice = member.lifecycle ? ', or have its author call passesOperationsOn' : ''
  return new UnsupportedError(
    `The ${member.store.traits.type} store has a batch method of its own, which may lose an operation's ttlMs. ` +
      `Nothing was written. Give ttlMs for the whole batch${advice}.`,
  )
}
