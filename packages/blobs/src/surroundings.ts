// What the stores above and beneath mean for blobs.

import { type CallOptions, type Datastore, UnsupportedError } from '#core'
import { RECORDS_PREFIX, type Route, covers, declarationsOf, keyAtTop, routesOf, wrappersAbove } from '#kit'
import { BLOBS_PREFIX, headKey } from './keys.js'

/** Blob calls start at the wrapper, so nothing above that has the blobs' keys may need to see them. */
export function checkPlacement(wrapper: Datastore, top: Datastore): void {
  for (const route of routesOf(top).filter(({ store }) => store === wrapper)) {
    for (const [index, { parent, link }] of route.steps.entries()) {
      const what =
        (link.transformsValues && 'encodes the values') ||
        (link.replica && 'keeps several copies') ||
        (declarationsOf(parent).records && 'records the writes')
      if (!what || keyAtTop({ ...route, steps: route.steps.slice(index) }, headKey('a')) === undefined) continue
      throw misplaced(parent.traits.type, what)
    }
  }
}

/** The same as a blob changes, for a wrapper above that was built and never opened. */
export function checkNothingPassedBy(wrapper: Datastore, name: string): void {
  const [above] = wrappersAbove(wrapper).passedBy(headKey(name))
  if (above) throw misplaced(above.type, above.does)
}

function misplaced(type: string, does: string): UnsupportedError {
  return new UnsupportedError(
    `Blobs cannot lie beneath the ${type} wrapper, which ${does}: they would pass it by. Put the BlobDatastore above it.`,
  )
}

/** Whether no other process can write to the back ends that hold the blobs: they are locked, or lie in memory. */
export function isAlone(child: Datastore): boolean {
  return routesToBlobs(child).every(
    ({ store, isBackEnd }) => !isBackEnd || !(declarationsOf(store).shared ?? store.traits.durable),
  )
}

/** Whether a rollback can take back a part of a write. */
export function keepsHistory(child: Datastore): boolean {
  return routesToBlobs(child).some(({ store }) => {
    const { records, standIn } = declarationsOf(store)
    return records ?? standIn?.keepsRecords()
  })
}

/** The options with which a put of this key outlives any default time to live. */
export async function forEver(child: Datastore, key: string, options: CallOptions): Promise<CallOptions> {
  if (!routesToBlobs(child).some(({ store }) => declarationsOf(store).expires)) return options
  const lasting = { ...options, ttlMs: Infinity }
  try {
    // What expires may be another mount, also within a shared stack that we cannot see into. The key is still absent.
    await child.batch([{ type: 'delete', key }], lasting)
    return lasting
  } catch (error) {
    if (error instanceof UnsupportedError) return options
    throw error
  }
}

/** Whether `replicate` fills the child, or the stack that it is a part of. */
export async function isReplica(child: Datastore, top: Datastore, options: CallOptions): Promise<boolean> {
  const isOpen = ({ steps }: Route): boolean => steps.every(({ link }) => link.replica?.().state !== 'unavailable')
  const backEnds = routesOf(top).flatMap((route) => (route.isBackEnd && isOpen(route) ? [route.store] : []))
  for (const store of new Set([child, ...backEnds])) {
    if (await store.has(`${RECORDS_PREFIX}/replica`, options)) return true
  }
  return false
}

function routesToBlobs(child: Datastore): Route[] {
  return routesOf(child).filter(
    ({ span }) => span && (covers(span.outer, BLOBS_PREFIX) || covers(BLOBS_PREFIX, span.outer)),
  )
}
