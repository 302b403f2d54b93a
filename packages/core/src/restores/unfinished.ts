import type { Report } from '../capabilities/capabilities.js'
import type { CallOptions, Datastore } from '../datastore/datastore.js'
import { boundsOfPrefix } from '../datastore/ranges.js'
import { CorruptError } from '../errors.js'
import { type Member, memberOf } from '../stack/member.js'
import { isBackEnd, reachesOf } from './reach.js'
import { RestoreGuard } from './restore-guard.js'

/** A finding for each back end of an open stack in which a restore did not finish. */
export async function findUnfinishedRestores(root: Member, options: CallOptions): Promise<Report['findings']> {
  for (const member of new Set(reachesOf(root).flatMap((reach) => (isBackEnd(reach) ? [reach.member] : [])))) {
    try {
      await RestoreGuard.of(member).load(options)
    } catch {
      // A back end that cannot be read is for its own jobs to report and repair, or for a mirror to read around.
      options.signal?.throwIfAborted()
    }
  }
  return knownUnfinishedRestores(root)
}

/** The same, as far as it is known without reading. */
export function knownUnfinishedRestores(root: Member): Report['findings'] {
  return reachesOf(root).flatMap((reach) => {
    const message = isBackEnd(reach) && RestoreGuard.of(reach.member).problemWithin(boundsOfPrefix(reach.inner))
    return message ? [{ path: reach.route.path, message, repaired: false }] : []
  })
}

/** Throws `CorruptError` if a restore into the open stack did not finish. */
export async function checkNoUnfinishedRestore(store: Datastore, options: CallOptions = {}): Promise<void> {
  const [finding] = await findUnfinishedRestores(memberOf(store), options)
  if (finding) throw new CorruptError(finding.message)
}
