import type { Awaitable } from '../async/promises.js'
import type { Report } from '../capabilities/capabilities.js'
import type { CallOptions, Datastore } from '../datastore/datastore.js'
import { boundsOfPrefix } from '../datastore/ranges.js'
import { CorruptError } from '../errors.js'
import { type Member, memberOf } from '../stack/member.js'
import { type Reach, isBackEnd, reachesOf } from './reach.js'
import { RestoreGuard } from './restore-guard.js'

type Findings = Report['findings']

/** A finding for each back end in which a restore is known not to have finished. */
export function knownUnfinishedRestores(root: Member): Findings {
  return openBackEndsOf(root).flatMap((reach) => {
    const message = RestoreGuard.of(reach.member).problemWithin(boundsOfPrefix(reach.inner))
    return message ? [{ path: reach.route.path, message, repaired: false }] : []
  })
}

/**
 * The same for `check` and `scrub`, after asking the durable back ends that did not look as they opened. With none to
 * ask it answers at once, so that jobs queue in the order of their calls.
 */
export function findUnfinishedRestores(root: Member, options: CallOptions): Awaitable<Findings> {
  const unasked = backEndsOf(root).filter(
    (member) => member.store.traits.durable && !RestoreGuard.of(member).looksOnOpen,
  )
  if (unasked.length === 0) return knownUnfinishedRestores(root)
  return loadMarkers(unasked, options).then(() => knownUnfinishedRestores(root))
}

/** Asks every back end of the open stack, and throws `CorruptError` if a restore into it did not finish. */
export async function checkNoUnfinishedRestore(store: Datastore, options: CallOptions = {}): Promise<void> {
  const root = memberOf(store)
  await loadMarkers(backEndsOf(root), options)
  const [finding] = knownUnfinishedRestores(root)
  if (finding) throw new CorruptError(finding.message)
}

function backEndsOf(root: Member): Member[] {
  return [...new Set(openBackEndsOf(root).map(({ member }) => member))]
}

function openBackEndsOf(root: Member): Reach[] {
  return reachesOf(root).filter((reach) => reach.available && isBackEnd(reach))
}

async function loadMarkers(backEnds: readonly Member[], options: CallOptions): Promise<void> {
  for (const member of backEnds) {
    try {
      await RestoreGuard.of(member).load(options)
    } catch {
      // A back end that cannot be read is for its own jobs to report and repair, or for a mirror to read around.
      options.signal?.throwIfAborted()
    }
  }
}
