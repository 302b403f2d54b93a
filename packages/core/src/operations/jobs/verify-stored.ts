import { runOutsideContext } from '#platform'
import type { Finding, Report } from '../../contract/capabilities.js'
import type { CallOptions, Datastore } from '../../contract/datastore.js'
import { CorruptError } from '../../contract/errors.js'
import { normalizePrefix } from '../../contract/keys.js'
import { boundsOfPrefix, contains, intersect, isEmpty } from '../../contract/ranges.js'
import { JobToken } from '../../runtime/lock/lock.js'
import { declarationsOf } from '../../runtime/stack/declare.js'
import { memberOf } from '../../runtime/stack/member.js'
import { type Route, prefixAtBottom, routesOf } from '../../runtime/stack/routes.js'
import { sourceOfSnapshot } from '../snapshots/snapshot.js'
import { scrub } from './maintain.js'

/**
 * Throws `CorruptError` if a read beneath the prefix could give damage as data. It runs a dry `scrub` on each store that
 * declares `verifiesReads: false` and lies beneath none that declares true, and costs any other stack nothing.
 *
 * Whatever copies a store calls it before it reads, since reads can set off a compaction that hides the damage, and
 * again afterwards, for damage that came meanwhile.
 */
export async function verifyStored(
  stack: Datastore,
  { prefix = '', ...options }: CallOptions & { prefix?: string | undefined } = {},
): Promise<void> {
  await memberOf(stack).lifecycle?.ready(options)
  for (const route of routesOf(stack).filter(passesDamageOn)) {
    const { store } = route
    const inner = prefixAtBottom(route, normalizePrefix(prefix))
    if (inner === undefined) continue
    const { remote, verifiesReads } = declarationsOf(store)
    const source = sourceOfSnapshot(store)
    if (source) await verifyStored(source.stack, { ...options, prefix: inner })
    await remote?.verifyStored({ ...options, prefix: inner })
    if (verifiesReads !== false) continue
    const damage = (await dryScrub(store, inner, options)).findings.find((each) => touches(each, inner))
    if (!damage) continue
    throw new CorruptError(`The source is damaged, and its reads would not show it. Run scrub first. ${damage.message}`)
  }
}

/**
 * Whether damage at the end of this route can reach the reader as data. It cannot if a wrapper on the way verifies
 * reads, or if a mirror already avoids that side.
 */
function passesDamageOn({ steps }: Route): boolean {
  return steps.every(
    ({ parent, link }) => !declarationsOf(parent).verifiesReads && (link.replica?.().state ?? 'current') === 'current',
  )
}

function dryScrub(store: Datastore, prefix: string, options: CallOptions): Promise<Report> {
  // A scrub that has a rate, even an infinite one, gives way to an `exclusive`. Otherwise that would wait for the
  // scrub, and all traffic with it.
  const run = (given: CallOptions): Promise<Report> =>
    scrub(store, { ...given, prefix, dryRun: true, maxBytesPerSecond: Infinity })
  // The job of another stack may copy this one, but may not take its lock.
  const isForeign = JobToken.of(options)?.covers(memberOf(store)) === false
  return isForeign ? runOutsideContext(() => run({ signal: options.signal })) : run(options)
}

/** Whether unrepaired damage affects keys beneath the prefix. A finding with no key or range affects none. */
function touches({ repaired, key, range }: Finding, prefix: string): boolean {
  const wanted = boundsOfPrefix(prefix)
  if (repaired) return false
  return range ? !isEmpty(intersect(range, wanted)) : key !== undefined && contains(wanted, key)
}
