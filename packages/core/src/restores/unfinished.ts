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
  return openBackEndsOf(root).flatMap(findingsOf)
}

/** The same for `check` and `scrub`, which also ask the durable back ends that did not look as they opened. */
export class RestoreSearch {
  readonly findings: Findings = []
  readonly #unasked = new Map<Member, Reach[]>()

  constructor(root: Member) {
    for (const reach of openBackEndsOf(root)) {
      const { member } = reach
      if (!member.store.traits.durable || RestoreGuard.of(member).looksOnOpen) this.findings.push(...findingsOf(reach))
      else this.#unasked.set(member, [...(this.#unasked.get(member) ?? []), reach])
    }
  }

  /** Asks those at or beneath this store, each once. */
  async askBeneath(top: Member, options: CallOptions): Promise<void> {
    for (const member of top.subtree()) {
      const reaches = this.#unasked.get(member)
      if (!reaches) continue
      await loadMarkers([member], options)
      this.findings.push(...reaches.flatMap(findingsOf))
      this.#unasked.delete(member)
    }
  }
}

/** Asks every back end of the open stack, and throws `CorruptError` if a restore into it did not finish. */
export async function checkNoUnfinishedRestore(store: Datastore, options: CallOptions = {}): Promise<void> {
  const root = memberOf(store)
  await loadMarkers(backEndsOf(root), options)
  const [finding] = knownUnfinishedRestores(root)
  if (finding) throw new CorruptError(finding.message)
}

function findingsOf({ member, inner, route }: Reach): Findings {
  const message = RestoreGuard.of(member).problemWithin(boundsOfPrefix(inner))
  return message ? [{ path: route.path, message, repaired: false }] : []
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
