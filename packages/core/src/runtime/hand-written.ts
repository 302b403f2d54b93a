import { attempt } from '../async/promises.js'
import { normalizeKeys, normalizeOperations } from '../contract/arguments.js'
import type { BatchOptions, Datastore, Operation, ReadOptions } from '../contract/datastore.js'
import { UnsupportedError } from '../contract/errors.js'
import { queryEntries, queryKeys } from '../contract/query.js'
import { type WriteMethod, forwardWrite, needsExpiry } from '../contract/writes.js'
import { Calls, type DataCalls } from './calls.js'
import { LayoutGuard } from './layout/guard.js'
import { trackedCapabilities } from './lock/tracked.js'
import { type Member, memberOf } from './stack/member.js'

const views = new WeakMap<Member, Datastore>()

/**
 * The store as a wrapper must use it. One that extends neither base class has no gate of its own, so it is seen through
 * a view that has: the same object in every way, but that its calls and jobs take the lock.
 */
export function underLock<T extends Datastore>(store: T): T {
  const member = memberOf(store)
  if (member.lifecycle) return store
  const view = views.get(member) ?? createView(member)
  views.set(member, view)
  return view as T
}

/** A hand-written store may ignore an option that it does not know, so those that must not be ignored are refused. */
export function checkHonoured(
  store: Datastore,
  options: (BatchOptions & ReadOptions) | undefined,
  operations: readonly Operation[] = [],
): void {
  const member = memberOf(store)
  if (member.lifecycle || member.children.length > 0) return
  const asked =
    ((options?.expect?.length || options?.expectRanges?.length || options?.expectHidden) && 'expect') ||
    (options?.snapshot && 'snapshot') ||
    ([options ?? {}, ...operations].some(needsExpiry) && 'ttlMs or expiresAt')
  if (asked) {
    throw new UnsupportedError(
      `The ${store.traits.type} store does not extend BaseDatastore, so it cannot honour ${asked}.`,
    )
  }
}

function createView(member: Member): Datastore {
  const { store, gate } = member
  // Such a back end tells nobody of its writes.
  const watch = (options: ReadOptions | undefined): void => {
    if (member.children.length === 0) options?.watcher?.wake(Date.now() + options.watcher.pollMs)
  }
  const counted = <T>(
    options: (BatchOptions & ReadOptions) | undefined,
    run: () => Promise<T>,
    operations?: readonly Operation[],
  ): Promise<T> => {
    checkHonoured(store, options, Array.isArray(operations) ? operations.filter(Boolean) : [])
    watch(options)
    return gate.count(run)
  }
  const own: DataCalls = {
    get: (key, options) => counted(options, () => store.get(key, options)),
    getMany: (keys, options) => counted(options, () => store.getMany(keys, options)),
    has: (key, options) => counted(options, () => store.has(key, options)),
    put: (key, value, options) => counted(options, () => store.put(key, value, options)),
    delete: (key, options) => counted(options, () => store.delete(key, options)),
    batch: (operations, options) => counted(options, () => store.batch(operations, options), operations),
    sync: (options) => counted(options, () => store.sync(options)),
    scan(range, options) {
      checkHonoured(store, options)
      watch(options)
      return store.scan(range, options)
    },
  }
  const direct = member.children.length > 0 ? own : guarded(member, own)
  const calls = new Calls(member, direct)
  const replaced = new Map<PropertyKey, unknown>([
    ['query', queryEntries.bind(undefined, calls)],
    ['queryKeys', queryKeys.bind(undefined, calls)],
  ])
  for (const name of Object.keys(direct) as (keyof DataCalls)[]) replaced.set(name, calls[name].bind(calls))
  for (const [name, method] of trackedCapabilities(member, store)) replaced.set(name, method)

  // The target is a stand-in, since a proxy may not replace the methods of a frozen object.
  const view = new Proxy(Object.create(store) as Datastore, {
    get(_target, name): unknown {
      if (replaced.has(name)) return replaced.get(name)
      const value: unknown = Reflect.get(store, name)
      return typeof value === 'function' && name !== 'constructor' ? value.bind(store) : value
    },
    set: (_target, name, value) => Reflect.set(store, name, value),
  })
  member.alias(view)
  return view
}

/** A hand-written back end keeps a layout record too, though only calls through a wrapper are held against it. */
function guarded(member: Member, own: DataCalls): DataCalls {
  const guard = new LayoutGuard(member, { ...own, write: forwardWrite.bind(undefined, own) })
  const { traits } = member.store
  const read = <T>(keys: readonly string[], options: ReadOptions = {}, run: () => Promise<T>): Promise<T> =>
    guard.stopsReads ? attempt(() => guard.beforeRead(normalizeKeys(keys, traits), options)).then(run) : run()
  const write = (operations: readonly Operation[], options: BatchOptions = {}, method: WriteMethod): Promise<void> =>
    attempt(() =>
      guard.write(normalizeOperations(operations, traits), options, (all, given) =>
        forwardWrite(own, all, given, method),
      ),
    )
  return {
    get: (key, options) => read([key], options, () => own.get(key, options)),
    getMany: (keys, options) => read(keys, options, () => own.getMany(keys, options)),
    has: (key, options) => read([key], options, () => own.has(key, options)),
    put: (key, value, options) => write([{ type: 'put', key, value }], options, 'put'),
    delete: (key, options) => write([{ type: 'delete', key }], options, 'delete'),
    batch: (operations, options) => write(operations, options, 'batch'),
    sync: own.sync,
    scan: (range, options = {}) => guard.scan(range, options, (part) => own.scan(part, options)),
  }
}
