// What jobs, backups, replicas and the command do with the layout records of an open stack.

import { missingFrom, refusalAt } from '../base/layout/missing.js'
import { reviewMounts } from '../base/layout/mounts.js'
import { type Place, entriesOf, kindsOf, placesAt, placesOf } from '../base/layout/places.js'
import { passed, reviewWrappers, unlessUnwritable } from '../base/layout/review.js'
import type { Report } from '../contract/capabilities.js'
import type { CallOptions, Datastore } from '../contract/datastore.js'
import type { RemoteLayer } from '../contract/declarations.js'
import { covers } from '../contract/keys.js'
import {
  type Layout,
  type LayoutEntry,
  type LayoutSite,
  type RepositoryMark,
  find,
  idOf,
  isWrapper,
  recordsOf,
} from '../contract/layout.js'
import { guardOf } from '../runtime/layout/guard.js'
import { writeToReplica } from '../runtime/layout/refusals.js'
import { type Member, memberOf } from '../runtime/stack/member.js'
import type { Layer } from '../runtime/stack/stack.js'

type Entries = readonly LayoutEntry[]

/** Past so many, the mark that was written longest ago is forgotten. */
const MAX_REPOSITORIES = 16

/** What a stack would record in the back end at this layer. `undefined` for any other layer. */
export function layoutFactsOf(layer: Layer): RemoteLayer['layout'] {
  const place = placeOf(layer)
  return place && { entries: entriesOf(place), durable: place.durable }
}

/** The record of the open back end at this layer, be that in another process. `undefined` for any other layer. */
export function layoutSiteOf(layer: Layer, options: CallOptions): LayoutSite | undefined {
  return placeOf(layer)?.site(options)
}

/** Sets or lifts the mark that has the store refuse the app's writes. Says whether the store had it. */
export async function markReplica(store: Datastore, isReplica: boolean, options: CallOptions): Promise<boolean> {
  let had = false
  for (const place of writablePlacesOf(store)) {
    const mark: LayoutEntry = { kind: 'replica', type: 'replica', prefix: place.shown as string, outer: '' }
    await update(place, options, ({ entries }) => {
      const others = entries.filter((entry) => entry.kind !== 'replica' || !covers(mark.prefix, entry.prefix))
      had ||= others.length < entries.length
      return !isReplica ? others : find(entries, mark) ? entries : [...others, mark]
    })
  }
  return had
}

/** The repositories that the store is backed up to, as any of its back ends has recorded them. */
export async function repositoryMarksOf(store: Datastore, options: CallOptions): Promise<RepositoryMark[]> {
  const marks = new Map<string, RepositoryMark>()
  for (const place of placesOf(store).filter(({ shown }) => shown !== undefined)) {
    const { entries } = await place.site(passed(options)).read(true)
    for (const mark of find(entries, backupsEntry(place))?.repositories ?? []) marks.set(mark.id, mark)
  }
  return [...marks.values()]
}

/** Records the mark in each back end that may be written, in place of any with its id. */
export async function markRepository(store: Datastore, mark: RepositoryMark, options: CallOptions): Promise<void> {
  const all = writablePlacesOf(store)
  const durable = all.filter((place) => place.durable)
  for (const place of durable[0] ? durable : all) {
    await update(place, options, ({ entries }) => {
      const old = find(entries, backupsEntry(place))
      const others = old?.repositories?.filter(({ id }) => id !== mark.id) ?? []
      const repositories = [...others, mark].slice(-MAX_REPOSITORIES)
      return [...entries.filter((entry) => entry !== old), { ...backupsEntry(place), repositories }]
    })
  }
}

function backupsEntry({ shown }: Place): LayoutEntry {
  return { kind: 'backups', type: 'backups', prefix: shown as string, outer: '' }
}

/**
 * For a restore, which has the stack to itself. Throws if the record holds something of more keys than the stack shows.
 * The result takes out of the records whatever the stack lacks, and is to be called once the data is marked as replaced.
 */
export async function renewLayout(store: Datastore, options: CallOptions): Promise<() => Promise<void>> {
  const places = writablePlacesOf(store)
  for (const place of places) {
    const layout = await place.site(options).read(true)
    const wider = missingFrom(place, layout).find(({ prefix }) => prefix !== place.shown)
    if (wider) throw wider.kind === 'replica' ? writeToReplica() : refusalAt(place, layout)
  }
  return async () => {
    for (const place of places) {
      const isWithin = ({ kind, prefix }: LayoutEntry): boolean =>
        kind !== 'mount' && kind !== 'backups' && covers(place.shown ?? '', prefix)
      await update(place, options, ({ entries, open }) =>
        entries.flatMap((entry) => {
          if (!isWithin(entry)) return entry
          return open.includes(idOf(entry)) ? withNewestSecret(entry, place) : []
        }),
      )
    }
  }
}

/**
 * For a wrapper that declares `secrets`. Gives the ids that its back ends have recorded.
 *
 * @param options - With `retires`, no value needs any but the newest, so the others are taken out of the records.
 */
export async function recordedSecrets(
  wrapper: Datastore,
  { retires = false, ...options }: CallOptions & { retires?: boolean },
): Promise<string[]> {
  const ids = new Set<string>()
  for (const place of placesOf(wrapper)) {
    const own = place.wrappers.find(({ step }) => step === 0)?.entry
    if (!own) continue
    for (const id of find((await place.site(options).read(false)).entries, own)?.secrets ?? []) ids.add(id)
    if (!retires || place.route.readOnly) continue
    const retire = ({ entries }: Layout): Entries =>
      entries.map((entry) => (find([own], entry) ? withNewestSecret(entry, place) : entry))
    await unlessUnwritable(update(place, options, retire).then(() => true))
  }
  return [...ids]
}

export function hasDamagedLayout(top: Member): boolean {
  return top.subtree().some((member) => guardOf(member)?.record.isDamaged)
}

/** The findings of `check` and `scrub`. With `repairs`, a record that is damaged or lost is made anew from the stack. */
export async function inspectLayout(
  top: Datastore,
  { repairs, ...given }: CallOptions & { repairs: boolean },
): Promise<Report['findings']> {
  const options = passed(given)
  const findings = new Map<string, Report['findings'][number]>()
  const places = placesOf(top).filter(
    ({ remote, route }) => !remote && memberOf(route.store).lifecycle?.isOpen !== false,
  )
  for (const place of places) {
    const { path, route } = place
    const site = place.site(options)
    const layout = await site.read(repairs).catch(() => (options.signal?.throwIfAborted(), site.read(false)))
    if (repairs && !route.readOnly && (layout.isDamaged || layout.entries.every(({ kind }) => kind === 'backups'))) {
      // A stack that cannot read the data must not be recorded, and the finding then stays.
      await unlessUnwritable(reviewWrappers(place, { ...options, repairs }).then(() => true))
    }
    if (layout.isDamaged) {
      const repaired = !(await site.read(false)).isDamaged
      const message = `The layout record of ${path} is damaged, so a wrong stack would not be refused. scrub makes it anew.`
      const isReported = !repaired && guardOf(memberOf(route.store))?.record.isUnreadable
      if (!isReported) findings.set(message, { path, message, repaired })
    }
    for (const entry of entriesOf(place)) {
      const lacking = find(layout.entries, entry)?.secrets?.filter((id) => entry.secrets?.includes(id) === false) ?? []
      if (lacking.length === 0) continue
      const message =
        `Values may need a secret that was not given, whose id is ${lacking.join(' or ')}. Add it to keys. If no value ` +
        'needs it any more, gc takes it out of the layout record.'
      findings.set(message, { path, message, repaired: false })
    }
  }
  if ([...findings.values()].some(({ repaired }) => repaired)) {
    const mounts = memberOf(top)
      .subtree()
      .filter((member) => kindsOf(member).includes('mount'))
    for (const { store } of mounts) await reviewMounts(store, { ...options, acceptLayout: true })
  }
  return [...findings.values()]
}

function placeOf({ route, path, isBackEnd }: Layer): Place | undefined {
  return isBackEnd ? placesAt(route).find((place) => place.path === path) : undefined
}

function writablePlacesOf(store: Datastore): Place[] {
  return placesOf(store).filter(({ shown, route }) => shown !== undefined && !route.readOnly)
}

function withNewestSecret(entry: LayoutEntry, place: Place): LayoutEntry {
  const secrets = find(entriesOf(place), entry)?.secrets?.slice(0, 1)
  return secrets ? { ...entry, secrets } : entry
}

/** The records of the wrappers that `change` takes out are deleted with them. */
async function update(place: Place, options: CallOptions, change: (layout: Layout) => Entries): Promise<void> {
  const site = place.site(passed(options))
  for (;;) {
    const layout = await site.read(true)
    const { entries, isKept, isDamaged } = layout
    const next = isKept ? change(layout) : entries
    if (JSON.stringify(next) === JSON.stringify(entries)) return
    // What is left of a damaged record must not pass for all of it.
    const whole = isDamaged
      ? [...entriesOf(place).filter((entry) => isWrapper(entry) && !find(next, entry)), ...next]
      : next
    if (await site.replace(entries, whole, recordsOf(entries.filter((entry) => !find(next, entry))))) return
  }
}
