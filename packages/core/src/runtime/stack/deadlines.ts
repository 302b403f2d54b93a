import type { BatchOptions, Datastore, Entry, Operation } from '../../contract/datastore.js'
import { UnsupportedError } from '../../contract/errors.js'
import { RECORDS_PREFIX } from '../../contract/keys.js'
import { quote } from '../../contract/messages.js'
import { type Layer, stackOf } from './stack.js'

/** Whether a write of this key may have a lifetime. Under a mount, only some keys may. */
export function takesTtl(store: Datastore, key: string): boolean {
  const stack = stackOf(store)
  const reached = stack.expires ? stack.layers.filter((layer) => layer.isBackEnd && stack.reaches(key, layer)) : []
  const expires = (layer: Layer): boolean => [...stack.above(layer), layer].some((each) => each.expires)
  // A shared store is the back end of this process, and its own back ends follow it in the list.
  const last = reached.filter((layer) => !reached.some((other) => stack.above(other).includes(layer)))
  return last.length > 0 && last.every(expires)
}

/**
 * A batch for this store in which each put has the deadline that it will get as its own `expiresAt`, a default's too. So
 * a wrapper can record that, and the puts that it adds to the batch live for ever.
 */
export function withDeadlines(
  store: Datastore,
  operations: readonly Operation[],
  options: BatchOptions,
): { operations: readonly Operation[]; options: BatchOptions } {
  const stack = stackOf(store)
  if (!stack.expires) return { operations, options }
  const now = Date.now()
  const expiring = stack.layers.filter(({ expires }) => expires)
  const fixed = operations.map((operation): Operation => {
    if (operation.type === 'delete') return operation
    const { key, value } = operation
    const { ttlMs, expiresAt } = (operation.ttlMs ?? operation.expiresAt) === undefined ? options : operation
    if (expiresAt !== undefined) return { type: 'put', key, value, expiresAt: Math.ceil(expiresAt) }
    // The records of a wrapper above are not the app's data, which a default is for.
    const isData = ttlMs === undefined && !key.includes(`${RECORDS_PREFIX}/`)
    const layer = isData
      ? expiring.find((each) => each.defaultTtlMs !== undefined && stack.reaches(key, each))
      : undefined
    return { type: 'put', key, value, expiresAt: Math.ceil(now + (ttlMs ?? layer?.defaultTtlMs ?? Infinity)) }
  })
  return { operations: fixed, options: { ...options, ttlMs: undefined, expiresAt: Infinity } }
}

/**
 * The put that copies an entry to the target with its deadline, or with none whatever the target's default. If the target
 * cannot expire the key, that is `UnsupportedError`, or with `ignoreDeadlines` the key lives for ever.
 */
export function putOf(target: Datastore, { key, value, expiresAt }: Entry, ignoreDeadlines = false): Operation {
  if (expiresAt !== undefined && takesTtl(target, key)) return { type: 'put', key, value, expiresAt }
  if (expiresAt === undefined || ignoreDeadlines) {
    return stackOf(target).expires ? { type: 'put', key, value, expiresAt: Infinity } : { type: 'put', key, value }
  }
  throw new UnsupportedError(
    `${quote(key)} has a deadline, and the target cannot expire it. Give the target an ExpiringDatastore, or pass ` +
      'ignoreDeadlines (--ignore-deadlines) to keep such keys for ever.',
    { key },
  )
}
