import type { Datastore } from '../../contract/datastore.js'
import { isUnder } from '../../contract/keys.js'
import { type Layout, type LayoutEntry, type LayoutSite, find, recordsOf } from '../../contract/layout.js'
import { quote } from '../../contract/messages.js'
import { wrongMounts } from '../../runtime/layout/refusals.js'
import { type Place, placesOf } from './places.js'
import { type ReviewOptions, mayRecord, passed, unlessUnwritable } from './review.js'
import { unlessDamaged } from './sample.js'

/** A durable back end beneath a mount. */
interface Part {
  place: Place
  site: LayoutSite
  layout: Layout
  /** The mount point of the child that it lies in. */
  point: string
  /** The mount as this back end would record it, and as it has. */
  entry: LayoutEntry
  recorded: LayoutEntry | undefined
}

/** Refuses mounts that lack a store or hide keys, and has each durable back end record those that lie beside it. */
export async function reviewMounts(mount: Datastore, options: ReviewOptions): Promise<void> {
  const places = placesOf(mount)
  const points = [...new Set(places.map(pointOf))]
  const parts: Part[] = []
  for (const place of places) {
    const { entry, step } = place.wrappers.at(-1) ?? {}
    if (!place.durable || !entry || step !== 0) continue
    const site = place.site(passed(options))
    const layout = await site.read(false)
    if (layout.isKept)
      parts.push({ place, site, layout, point: pointOf(place), entry, recorded: find(layout.entries, entry) })
  }

  const accepts = options.acceptLayout === true || options.forRestore === true
  const updates = new Map<Part, LayoutEntry>()
  for (const part of parts) {
    // Namespaces of one back end are lost and found together.
    const own = places.filter((place) => isSameBackEnd(place, part.place)).map(pointOf)
    const others = points.filter((point) => !own.includes(point))
    const refuse = (problem: string): void => {
      if (!accepts) throw wrongMounts([part.point, ...(part.recorded?.beside ?? [])], points, problem)
    }
    await checkPresent(part, parts, refuse)
    const hides = await checkHidden(part, parts, others, refuse)
    const beside = others.filter((point) => parts.some((other) => other.point === point))
    if (beside.length + hides.length > 0 || part.recorded) {
      updates.set(part, { ...part.entry, beside, ...(hides.length > 0 && { hides }) })
    }
  }

  // A back end gets its own entry before the others' records name it. In the other order, a kill in between would make
  // it seem lost.
  const isLone = (part: Part): boolean => !part.recorded && updates.has(part)
  for (const part of parts.filter(isLone)) await save(part, part.entry, options)
  for (const [part, entry] of updates) {
    const isKnown = (point: string): boolean =>
      parts.some((other) => other.point === point && (other.recorded ?? other.layout.isDamaged))
    await save(part, { ...entry, beside: entry.beside?.filter(isKnown) }, options)
  }
}

function pointOf({ route }: Place): string {
  return route.steps[0]?.link.prefixes?.outer ?? ''
}

function isSameBackEnd(a: Place, b: Place): boolean {
  return a.route.store === b.route.store && a.remote === b.remote
}

async function checkPresent(part: Part, parts: readonly Part[], refuse: (problem: string) => void): Promise<void> {
  const { point, entry, recorded, layout } = part
  const earlier = layout.entries.find(
    ({ kind, prefix, nth, beside }) =>
      kind === 'mount' && prefix === entry.prefix && nth === entry.nth && beside?.includes(point),
  )
  if (earlier && !recorded) refuse(`The store at ${quote(point || '/')} was mounted at ${quote(earlier.outer || '/')}.`)
  for (const other of recorded?.beside ?? []) {
    const there = parts.filter((each) => each.point === other)
    if (there.length === 0) refuse(`The durable store that was mounted at ${quote(other || '/')} is missing.`)
    else if (await areNew(there)) refuse(`The store at ${quote(other || '/')} is new and empty.`)
  }
}

/** Gives the mount points that hide some of the part's keys. */
async function checkHidden(
  { site, entry, recorded }: Part,
  parts: readonly Part[],
  others: readonly string[],
  refuse: (problem: string) => void,
): Promise<string[]> {
  const hides = others.filter((other) => recorded?.hides?.includes(other))
  for (const other of others) {
    if (!isUnder(other, entry.outer) || hides.includes(other) || recorded?.beside?.includes(other)) continue
    if ((await isVacant(site, entry.prefix + other.slice(entry.outer.length), [])) !== false) continue
    hides.push(other)
    // If both stores have data and neither has a record, an earlier release wrote them with these same mounts.
    if (recorded ?? (await areNew(parts.filter((each) => each.point === other)))) {
      refuse(`The new mount at ${quote(other)} would hide the keys that are stored beneath ${quote(other)}.`)
    }
  }
  return hides
}

/** `undefined` if it cannot be listed. Such a store has to open, so that it can be mended. */
function isVacant(site: LayoutSite, prefix: string, spared: readonly string[]): Promise<boolean | undefined> {
  return site.isVacant(prefix, spared).catch(unlessDamaged)
}

/** Whether these back ends have never been in this mount, and hold no keys. */
async function areNew(parts: readonly Part[]): Promise<boolean> {
  for (const { site, layout, entry, recorded, place } of parts) {
    const spared = recordsOf(place.wrappers.map((wrapper) => wrapper.entry))
    if (recorded || layout.isDamaged || !(await isVacant(site, entry.prefix, spared))) return false
  }
  return true
}

async function save(part: Part, entry: LayoutEntry, options: ReviewOptions): Promise<void> {
  const { place, site } = part
  if (JSON.stringify(entry) === JSON.stringify(part.recorded) || place.route.readOnly) return
  for (let written: boolean | undefined = false; written === false;) {
    const layout = await site.read(true)
    if (!mayRecord(place, layout, options)) return
    const others = layout.entries.filter((each) => !find([entry], each))
    written = await unlessUnwritable(site.replace(layout.entries, [...others, entry], []))
    if (!written) continue
    options.onChange?.({ place, before: layout.entries, added: part.recorded ? [] : [entry], fresh: [] })
    part.recorded = entry
  }
}
