// What the stores above and beneath mean for blobs.

import type { CallOptions, Datastore } from '#core'
import { BLOBS_PREFIX, type Layer, RECORDS_PREFIX, type Route, covers, stackOf } from '#kit'

/** Whether no other process can write to the back ends that hold the blobs: they are locked, or lie in memory. */
export function isAlone(child: Datastore): boolean {
  return layersWithBlobs(child).every(
    ({ isBackEnd, shared, route }) => !isBackEnd || !(shared ?? route.store.traits.durable),
  )
}

/** Whether a rollback can take back a part of a write. */
export function keepsHistory(child: Datastore): boolean {
  return layersWithBlobs(child).some(({ does }) => does === 'records the writes')
}

/** Whether `replicate` fills the child, or the stack that it is a part of. */
export async function isReplica(child: Datastore, top: Datastore, options: CallOptions): Promise<boolean> {
  const isOpen = ({ steps }: Route): boolean => steps.every(({ link }) => link.replica?.().state !== 'unavailable')
  const backEnds = stackOf(top).layers.flatMap(({ route }) => (route.isBackEnd && isOpen(route) ? [route.store] : []))
  for (const store of new Set([child, ...backEnds])) {
    if (await store.has(`${RECORDS_PREFIX}/replica`, options)) return true
  }
  return false
}

function layersWithBlobs(child: Datastore): Layer[] {
  return stackOf(child).layers.filter(
    ({ span }) => span && (covers(span.outer, BLOBS_PREFIX) || covers(BLOBS_PREFIX, span.outer)),
  )
}
