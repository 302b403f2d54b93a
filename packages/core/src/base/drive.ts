import type { Awaitable } from '../async/promises.js'
import { DEFAULT_LIMITS, checkObject, normalizeOperations } from '../contract/arguments.js'
import type { BatchOptions, CallOptions, Datastore, OpenOptions, Operation } from '../contract/datastore.js'
import type { Driver } from '../contract/driver.js'
import { InvalidArgumentError, ReadOnlyError } from '../contract/errors.js'
import { checkAtomic } from '../contract/writes.js'
import type { Calls } from '../runtime/calls.js'
import { checkHonoured } from '../runtime/hand-written.js'
import { keepOut } from '../runtime/record-keys.js'
import { memberOf } from '../runtime/stack/member.js'
import { RecentWrites } from '../runtime/stack/recent-writes.js'
import { AbstractDatastore } from './abstract-datastore.js'
import { afterChildOpened } from './layout/opening.js'

/** For a wrapper's constructor: from now on its calls go to `driver`, after any override that calls `super`. */
export function drive(wrapper: Datastore, driver: Driver): void {
  checkObject('driver', driver)
  callsOf(wrapper).drive(driver)
}

/**
 * Runs `fn` as a read of these keys, of which there may be none, for a store's own methods and jobs. It opens the store
 * and waits for its lock. `close`, snapshots and writes of the keys wait for `fn`, even once an abort has rejected.
 */
export function asRead<T>(
  store: Datastore,
  keys: readonly string[],
  options: CallOptions,
  fn: () => Awaitable<T>,
): Promise<T> {
  return callsOf(store).asRead(keys, options, fn)
}

/** The same for a write. `fn` takes the place of the driver's `write`, and gets the arguments as that would. */
export function asWrite<T>(
  store: Datastore,
  operations: readonly Operation[],
  options: BatchOptions | undefined,
  fn: (operations: readonly Operation[], options: BatchOptions) => Awaitable<T>,
): Promise<T> {
  return callsOf(store).asWrite(operations, options, fn)
}

/** Throws what the store would refuse this batch with, as far as that can be known without writing. */
export function preflight(store: Datastore, given: readonly Operation[], options: BatchOptions): void {
  const member = memberOf(store)
  // A store that is not open, such as a mirror's side, has not announced its wrappers to any back end. The layout guard
  // would take them for missing, so `replicates` is set to skip that check.
  const passed = member.lifecycle?.isOpen === false ? { ...options, replicates: true } : options
  const { children, declared } = member
  const calls = AbstractDatastore.callsOf(store)
  member.checkWritable()
  if (calls?.driver.hides) keepOut(member, calls.driver.hides, normalizeOperations(given, DEFAULT_LIMITS), passed)
  const only = calls && children.length === 1 ? children[0] : undefined
  if (calls?.driver.preflight) {
    const operations = normalizeOperations(given, calls.driver.limits ?? DEFAULT_LIMITS)
    calls.driver.preflight(operations, calls.withWrappers(passed))
  } else if (only) {
    if (declared.link?.(0).readOnly) throw new ReadOnlyError('The store is read-only. Nothing was written.')
    preflight(only.store, given, passed)
  } else {
    checkHonoured(store, passed, given)
    checkAtomic(store.traits, normalizeOperations(given, store.traits), passed)
  }
}

/**
 * The writes to a back end from now on. Each is listed as it takes its place in the call order, so a read that is called
 * afterwards sees it. A store that extends neither base class lists none.
 */
export function recentWritesOf(backEnd: Datastore): Pick<RecentWrites, 'count' | 'since'> {
  return (memberOf(backEnd).recentWrites ??= new RecentWrites())
}

/** Opens one child for a wrapper, which then keeps it open. For a wrapper that can do without some of them. */
export async function openChild(wrapper: Datastore, child: Datastore, options: OpenOptions): Promise<void> {
  await memberOf(child).openFor(memberOf(wrapper), options)
  await afterChildOpened(memberOf(child), options)
}

/** Closes one child, unless another wrapper or the app still wants it. */
export function closeChild(wrapper: Datastore, child: Datastore, options: CallOptions): Promise<void> {
  return memberOf(child).closeFor(memberOf(wrapper), options)
}

/**
 * The store's state, or `undefined` if it extends neither base class. `forParent` is true while a wrapper above is
 * calling the store's `open`.
 */
export function lifecycleOf(store: Datastore): { isOpen: boolean; readOnly: boolean; forParent: boolean } | undefined {
  const { lifecycle, readOnly, parentsOpening } = memberOf(store)
  return lifecycle && { isOpen: lifecycle.isOpen, readOnly, forParent: parentsOpening > 0 }
}

export function callsOf(store: Datastore): Calls {
  const calls = AbstractDatastore.callsOf(store)
  if (calls) return calls
  throw new InvalidArgumentError(`The ${store.traits.type} store extends neither BaseDatastore nor WrappingDatastore.`)
}
