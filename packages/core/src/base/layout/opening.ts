// When a stack is held against its back ends' layout records.

import { ignore } from '../../async/promises.js'
import type { Datastore, OpenOptions } from '../../contract/datastore.js'
import { DatastoreError, IOError, InvalidArgumentError } from '../../contract/errors.js'
import { guardOf } from '../../runtime/layout/guard.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'
import { type Routes, routesOf, walk, whyUnavailable } from '../../runtime/stack/routes.js'
import { whatItDoes } from '../../runtime/stack/stack.js'
import { reviewMounts } from './mounts.js'
import { announce, kindsOf, placesAt, wrappersOn } from './places.js'
import { type ReviewOptions, isSettled, reviewWrappers } from './review.js'

/** One `open` of a whole stack. */
interface Opening {
  routes: Map<Member, Routes>
  /** Some wrapper that is not open yet bears on the records. */
  isNews: boolean
  undos: (() => Promise<unknown>)[]
}

const openings = new WeakMap<Datastore, Opening>()

/**
 * Runs a wrapper's opening. Each back end is reviewed as it opens, with all of the stack in view, so a wrong stack is
 * refused before any wrapper has written.
 *
 * @param open - Opens the children, calls `afterChildren`, and then does the wrapper's own work.
 */
export async function openWithLayout(
  wrapper: Datastore,
  given: OpenOptions,
  open: (options: OpenOptions, afterChildren: () => Promise<void>) => Promise<void>,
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
  const options = opening === outer ? given : { ...given, top: wrapper }
  if (opening !== outer) openings.set(wrapper, opening)
  announceItself(member)
  const isMount = kindsOf(member).includes('mount') && !given.raw
  try {
    await open(options, async () => (isMount ? reviewMounts(wrapper, options) : undefined))
    // Only now can an encoder that has an `_open` decode.
    if (opening === outer || ![...opening.routes.keys()].some(({ store }) => '_open' in store && isEncoder(store)))
      return
    for (const each of opening.routes.keys()) await review(opening, each, { ...options, opened: wrapper })
  } catch (error) {
    // A stack that is refused leaves no trace. One that was cut short goes on at its next opening.
    const isRefused = error instanceof DatastoreError && !(error instanceof IOError)
    if (isRefused) for (const undo of opening.undos.splice(0).reverse()) await undo().catch(ignore)
    throw error
  } finally {
    if (opening !== outer && openings.get(wrapper) === opening) openings.delete(wrapper)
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

/** Whether the records that are in memory say all that opening this wrapper over open stores needs. */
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

/** Tells the back ends of this process, also those that open later, as a mirror's side may. */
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
  return { routes, isNews, undos: [] }
}

function isEncoder(store: Datastore): boolean {
  return kindsOf(memberOf(store)).includes('encoder')
}

async function review({ routes, isNews, undos }: Opening, member: Member, options: ReviewOptions): Promise<void> {
  if (options.raw || !(isNews || options.acceptLayout)) return
  for (const route of routes.get(member) ?? []) {
    if (!route.isBackEnd || (options.opened && whyUnavailable([route]))) continue
    for (const { parent } of route.steps) await memberOf(parent).declared.secrets?.()
    for (const place of placesAt(route)) {
      if (place.remote) announce(route, place.wrappers)
      await reviewWrappers(place, { ...options, onChange: (undo) => undos.push(undo) })
    }
  }
}
