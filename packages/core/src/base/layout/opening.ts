// Decides when, during `open`, a stack is compared with its back ends' layout records.

import { ignore } from '../../async/promises.js'
import type { Datastore, OpenOptions } from '../../contract/datastore.js'
import { DatastoreError, IOError, InvalidArgumentError, LayoutError } from '../../contract/errors.js'
import { find } from '../../contract/layout.js'
import { guardOf } from '../../runtime/layout/guard.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'
import { type Routes, routesOf, walk, whyUnavailable } from '../../runtime/stack/routes.js'
import { whatItDoes } from '../../runtime/stack/stack.js'
import { refuseMissing } from './missing.js'
import { reviewMounts } from './mounts.js'
import { announce, kindsOf, placesAt, wrappersOn } from './places.js'
import { type Change, type ReviewOptions, isSettled, passed, reviewWrappers } from './review.js'

/** One `open` of a whole stack. */
interface Opening {
  routes: Map<Member, Routes>
  /** The stack has a wrapper that belongs in the layout records, and is not open yet. */
  isNews: boolean
  changes: Change[]
}

const openings = new WeakMap<Datastore, Opening>()

/**
 * Runs a wrapper's opening. Each back end is reviewed as it opens, with all of the stack in view, so a wrong stack is
 * refused before any wrapper has written.
 *
 * @param open - Opens the children, calls `afterChildren`, and then does the wrapper's own work.
 * @param close - Closes whatever of that is open, once the opening has failed.
 */
export async function openWithLayout(
  wrapper: Datastore,
  given: OpenOptions,
  open: (options: OpenOptions, afterChildren: () => Promise<void>) => Promise<void>,
  close?: () => Promise<void>,
): Promise<void> {
  const member = memberOf(wrapper)
  if (given.raw && (whatItDoes(member) ?? member.declared.role ?? member.declared.remote)) {
    throw new InvalidArgumentError(
      `raw shows what a back end stores, so it cannot pass the ${wrapper.traits.type} wrapper. Open the back end itself, ` +
        'or use openStore(directory, { raw: true }).',
    )
  }
  const outer = given.top && openings.get(given.top)
  const opening = outer?.routes.has(member) ? outer : begin(member)
  const isTop = opening !== outer
  const options = isTop ? { ...given, top: wrapper } : given
  if (isTop) openings.set(wrapper, opening)
  announceItself(member)
  const afterChildren = async (): Promise<void> => {
    if (!kindsOf(member).includes('mount') || given.raw) return
    await reviewMounts(wrapper, { ...options, onChange: (change) => opening.changes.push(change) })
  }
  try {
    await open(options, afterChildren)
    if (isTop) await finish(wrapper, opening, options)
  } catch (error) {
    // Give the real error to a job that waits for this opening. It would otherwise hear only of closed children.
    if (close && error instanceof LayoutError) for (const job of member.maintenance) job.abort(error)
    await close?.()
    // A stack that is refused leaves no trace. One that was cut short goes on at its next opening.
    const isRefused = error instanceof DatastoreError && !(error instanceof IOError)
    if (isTop && isRefused)
      for (const change of opening.changes.reverse()) await takeBack(member, change, options).catch(ignore)
    throw error
  } finally {
    if (isTop && openings.get(wrapper) === opening) openings.delete(wrapper)
  }
}

async function finish(top: Datastore, opening: Opening, options: OpenOptions): Promise<void> {
  const members = [...opening.routes.keys()]
  // Only now can an encoder that has an `_open` decode.
  if (members.some((member) => '_open' in member.store && kindsOf(member).includes('encoder'))) {
    for (const member of members) await review(opening, member, { ...options, opened: top })
  }
  // A stack whose calls would be refused in one mount must not leave its mark on another.
  const leavesMark = opening.changes.some(({ added }) => added.some(({ kind }) => kind !== 'encoder'))
  if (leavesMark && members.some((member) => member.children.length > 1)) await refuseMissing(top, () => true, options)
}

/** The wrappers have closed by now, and so write no more records. */
async function takeBack(top: Member, { place, before, added, fresh }: Change, options: OpenOptions): Promise<void> {
  const backEnd = memberOf(place.route.store)
  await backEnd.openFor(top, { ...passed(options), createIfMissing: false, top: top.store })
  try {
    const site = place.site(passed(options))
    const { entries } = await site.read(true)
    const earlier = entries.flatMap((entry) => (find(added, entry) ? [] : (find(before, entry) ?? entry)))
    await site.replace(entries, earlier, fresh)
  } finally {
    await backEnd.closeFor(top, options)
  }
}

/** For a store that a wrapper has just opened, or found open. */
export async function afterChildOpened(child: Member, options: OpenOptions): Promise<void> {
  const opening = options.top && openings.get(options.top)
  // A hand-written back end does not say when it opens.
  const guard = child.lifecycle ? undefined : guardOf(child)
  if (guard && (opening?.isNews || guard.record.readAt < 0)) await guard.open(options)
  if (opening) await review(opening, child, options)
}

/** For a back end that the app opens itself. */
export async function openAlone(backEnd: Datastore, options: OpenOptions): Promise<void> {
  if (!options.top && options.acceptLayout) await review(begin(memberOf(backEnd)), memberOf(backEnd), options)
}

/** Whether this wrapper can open over open stores by the layout records in memory, without reading a back end. */
export function needsNoReview(wrapper: Member): boolean {
  const kinds = kindsOf(wrapper)
  if (kinds.length === 0) return true
  return routesOf(wrapper.store).every((route) => {
    if (!route.isBackEnd || whyUnavailable([route])) return true
    const record = guardOf(memberOf(route.store))?.record
    if (!record || record.readAt < 0) return false
    const { entries, isDamaged, isKept } = record
    if (kinds.includes('mount')) {
      return (
        !route.store.traits.durable || (wrapper.children.length === 1 && entries.every(({ kind }) => kind !== 'mount'))
      )
    }
    return placesAt(route).every((place) => isSettled(place, { entries, isDamaged, isKept, leaseMs: 0, open: [] }))
  })
}

/** Tells the back ends in this process that the wrapper is open, even those that open later, as a mirror's side may. */
export function announceItself(wrapper: Member): void {
  if (kindsOf(wrapper).length === 0) return
  for (const route of routesOf(wrapper.store)) {
    if (!guardOf(memberOf(route.store))) continue
    const own = wrappersOn(route).filter(({ step }) => step === 0)
    announce(route, own)
  }
}

function begin(top: Member): Opening {
  const routes = walk(top)
  const isNews = [...routes.keys()].some((member) => !member.lifecycle?.isOpen && kindsOf(member).length > 0)
  return { routes, isNews, changes: [] }
}

async function review({ routes, isNews, changes }: Opening, member: Member, options: ReviewOptions): Promise<void> {
  if (options.raw || !(isNews || options.acceptLayout)) return
  for (const route of routes.get(member) ?? []) {
    if (!route.isBackEnd || (options.opened && whyUnavailable([route]))) continue
    for (const { parent } of route.steps) await memberOf(parent).declared.secrets?.()
    for (const place of placesAt(route)) {
      if (place.remote) announce(route, place.wrappers)
      await reviewWrappers(place, { ...options, onChange: (change) => changes.push(change) })
    }
  }
}
