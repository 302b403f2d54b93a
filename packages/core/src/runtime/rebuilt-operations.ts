// A `batch` that was written before operations had a `ttlMs` may build them anew without it, and nothing beneath could
// tell. So such a batch is refused on its way in.

import type { Datastore, Operation } from '../contract/datastore.js'
import { hasOwnTtl } from '../contract/deadlines.js'
import { UnsupportedError } from '../contract/errors.js'
import type { Member } from './stack/member.js'

type Batch = Datastore['batch']

/** Marked prototypes, and the functions that we have put in the place of a store's `batch`. */
const keeping = new WeakSet<object>()

/** Marks a class's own `batch` as one that keeps each operation's `ttlMs`, as a spread does. */
export function passesOperationsOn(prototype: Pick<Datastore, 'batch'>): void {
  keeping.add(prototype)
}

/** Makes a function of ours the store's `batch`. */
export function replaceBatch(store: Datastore, value: object): void {
  keeping.add(value)
  Reflect.defineProperty(store, 'batch', { value, writable: true, configurable: true })
}

/**
 * For a store's constructor. Has it refuse such a batch if a class between its own and `base` overrides `batch`, and is
 * not marked.
 */
export function guardOverriddenBatch(member: Member, base: object): void {
  const { store } = member
  const prototype = Object.getPrototypeOf(store) as Datastore
  for (let each: object = prototype; each !== base; each = Object.getPrototypeOf(each) as object) {
    member.mayDropTtls ||= Object.hasOwn(each, 'batch') && !keeping.has(each)
  }
  if (member.mayDropTtls) guard(member, (...args) => prototype.batch.apply(store, args))
  member.children.forEach(guardBatchField)
  queueMicrotask(() => guardBatchField(member))
}

/** The same for a `batch` that is a field. That is set after our constructors have run, so this is called later. */
export function guardBatchField(member: Member): void {
  const { store, lifecycle } = member
  const field = lifecycle && (Object.getOwnPropertyDescriptor(store, 'batch')?.value as Batch | undefined)
  if (!field || keeping.has(field) || keeping.has(Object.getPrototypeOf(store) as object)) return
  member.mayDropTtls = true
  guard(member, field)
}

/** By a proxy, so that a test's spy stays one. */
function guard(member: Member, batch: Batch): void {
  const apply = (target: Batch, self: unknown, args: Parameters<Batch>): Promise<void> => {
    const refusal = refusalOfTtls(member, args[0])
    return refusal ? Promise.reject(refusal) : target.apply(self, args)
  }
  replaceBatch(member.store, new Proxy(batch, { apply }))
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
