import { sleep } from '../../async/sleep.js'
import type { JobOptions } from '../../contract/capabilities.js'
import type { CallOptions, Datastore, OpenOptions } from '../../contract/datastore.js'
import { DatastoreError } from '../../contract/errors.js'
import { covers, isUnder } from '../../contract/keys.js'
import {
  type Layout,
  type LayoutEntry,
  type LayoutSite,
  derivedRecordsOf,
  find,
  idOf,
  isWrapper,
  recordsOf,
} from '../../contract/layout.js'
import { messageOf } from '../../contract/messages.js'
import { wrongStack } from '../../runtime/layout/refusals.js'
import { memberOf } from '../../runtime/stack/member.js'
import { fenceOf } from '../restore-marker.js'
import { type Place, kindOf } from './places.js'
import { sample } from './sample.js'

/** How a stack is being opened. */
export interface ReviewOptions extends OpenOptions, Pick<JobOptions, 'dryRun'> {
  /** A wrapper that is not open yet, but whose `_open` has run. */
  opened?: Datastore | undefined
  /** Write a damaged record anew. */
  repairs?: boolean | undefined
  /** Hears of each change, so that it can be taken back if another part of the stack is refused. */
  onChange?: ((change: Change) => void) | undefined
}

/** What an opening has written to one record. */
export interface Change {
  place: Place
  before: readonly LayoutEntry[]
  added: readonly LayoutEntry[]
  /** The prefixes of the added wrappers' records, where there were none before. */
  fresh: readonly string[]
}

/** Why a stack does not fit the data, where the two lists of wrappers may not say it. */
interface Problem {
  why?: string
  cause?: unknown
}

/**
 * Compares the wrappers on one route to a back end with that back end's layout record. Throws `LayoutError` if they do
 * not fit, and otherwise records the new wrappers.
 */
export async function reviewWrappers(place: Place, options: ReviewOptions): Promise<void> {
  const shown = place.shown ?? place.wrappers.at(-1)?.entry.prefix
  if (shown === undefined) return
  const site = place.site(passed(options))
  const known = new Review(place, shown, site, await site.read(false), options)
  if (known.isSettled) return
  while (!(await new Review(place, shown, site, await site.read(true), options).run()));
}

/** Whether opening the wrappers on this way would need no look at the back end. */
export function isSettled(place: Place, layout: Layout): boolean {
  return place.shown === undefined || new Review(place, place.shown, place.site({}), layout, {}).isSettled
}

/** The options of an open, for the calls that it makes. */
export function passed({ signal, lockToken }: CallOptions): CallOptions {
  return { signal, lockToken }
}

/** Whether this opening may change the back end's record. */
export function mayRecord(place: Place, { isKept, isDamaged }: Layout, options: ReviewOptions): boolean {
  if (!isKept || options.readOnly || options.dryRun || memberOf(place.route.store).readOnly) return false
  return !isDamaged || Boolean(options.repairs ?? options.acceptLayout ?? options.forRestore)
}

/** Gives `undefined` if the record could not be written, since that must not fail an `open`. */
export function unlessUnwritable(written: Promise<boolean>): Promise<boolean | undefined> {
  return written.catch((error: unknown) => (error instanceof DatastoreError ? undefined : Promise.reject(error)))
}

class Review {
  readonly #place: Place
  readonly #site: LayoutSite
  readonly #layout: Layout
  readonly #options: ReviewOptions
  /** The wrappers over the keys that show, from the back end upwards: in the record, and in the stack. */
  readonly #recorded: LayoutEntry[]
  readonly #given: LayoutEntry[]
  readonly #added: LayoutEntry[]
  /** What `acceptLayout` takes out of the record. */
  readonly #dropped: LayoutEntry[]
  /** The route's steps with new encoders, lowest first. Each must be tried on a sample of the data. */
  readonly #unproven: number[]
  /** The index of the route's last read-only link, or -1. */
  readonly #readOnlyAt: number

  constructor(place: Place, shown: string, site: LayoutSite, layout: Layout, options: ReviewOptions) {
    this.#place = place
    this.#site = site
    this.#layout = layout
    this.#options = options
    const { steps } = place.route
    const all = place.wrappers.map(({ entry }) => entry)
    const over = layout.entries.filter(({ prefix }) => covers(prefix, shown))
    const isLeftOut = (entry: LayoutEntry): boolean => !find(all, entry) && !layout.open.includes(idOf(entry))
    const mayDrop = ({ kind }: LayoutEntry): boolean => kind === 'keeper' || kind === 'history' || kind === 'mount'
    this.#dropped = options.acceptLayout ? over.filter((entry) => mayDrop(entry) && isLeftOut(entry)) : []
    this.#recorded = over.filter((entry) => isWrapper(entry) && !this.#dropped.includes(entry))
    this.#given = all.filter(isWrapper)
    this.#added = this.#given.filter((entry) => !find(this.#recorded, entry))
    this.#readOnlyAt = steps.findLastIndex(({ link }) => link.readOnly)
    this.#unproven = [...steps.keys()].reverse().filter((step) => {
      const { parent, link } = steps[step] as (typeof steps)[number]
      const entry = this.#entryAt(step)
      const isNew = entry ? this.#added.includes(entry) : !memberOf(parent).lifecycle?.isOpen
      return isNew && kindOf(memberOf(parent), link) === 'encoder'
    })
  }

  get isSettled(): boolean {
    const changes = this.#added.length + this.#dropped.length + this.#unproven.length
    return changes === 0 && !this.#options.repairs && !this.#compare() && !this.#given.some(this.#hasNewSecret)
  }

  /** False if another writer changed the record meanwhile. */
  async run(): Promise<boolean> {
    const mismatch = this.#compare()
    if (mismatch) return this.#startAfresh(mismatch)
    const waiting: (LayoutEntry | undefined)[] = []
    for (const step of this.#unproven) {
      const verdict = await sample(this.#place.route, step, passed(this.#options), this.#options.opened)
      if (verdict === 'later') waiting.push(this.#entryAt(step))
      else if (typeof verdict === 'object') {
        const why = `Its values were not written through these wrappers, or are all damaged. ${messageOf(verdict.error)}`
        return this.#startAfresh({ why, cause: verdict.error })
      }
    }
    return this.#record(this.#given.filter((entry) => !waiting.includes(entry)))
  }

  #entryAt(step: number): LayoutEntry | undefined {
    return this.#place.wrappers.find((wrapper) => wrapper.step === step)?.entry
  }

  readonly #hasNewSecret = (entry: LayoutEntry): boolean => {
    const [newest] = entry.secrets ?? []
    return newest !== undefined && find(this.#recorded, entry)?.secrets?.includes(newest) === false
  }

  #lacksSecrets(entry: LayoutEntry): boolean {
    const recorded = find(this.#recorded, entry)?.secrets
    return recorded !== undefined && entry.secrets?.every((id) => !recorded.includes(id)) === true
  }

  /** Wrappers that are missing from the top may still be put there, so the back end refuses its calls until they are. */
  #compare(): Problem | undefined {
    const isReader = this.#options.readOnly === true || this.#readOnlyAt >= 0
    const needed = this.#recorded.filter((entry) => entry.kind === 'encoder' || !isReader || find(this.#given, entry))
    const kept = this.#given.filter((entry) => !this.#added.includes(entry))
    if (kept.some((entry, at) => idOf(entry) !== idOf(needed[at] as LayoutEntry))) return {}
    const missing = needed.slice(kept.length)
    if (missing.some(({ prefix }) => this.#added.some((entry) => covers(prefix, entry.prefix)))) return {}
    // A recorded encoder is known to decode what is stored beneath it, so no new encoder can lie beneath it.
    const liesAbove = (recorded: LayoutEntry, entry: LayoutEntry): boolean =>
      isUnder(recorded.prefix, entry.prefix) ||
      this.#given.indexOf(find(this.#given, recorded) as LayoutEntry) > this.#given.indexOf(entry)
    const encoders = this.#layout.entries.filter(isEncoder)
    if (this.#added.filter(isEncoder).some((entry) => encoders.some((recorded) => liesAbove(recorded, entry))))
      return {}
    const locked = kept.find((entry) => this.#lacksSecrets(entry))
    if (!locked) return undefined
    const [needs, has] = [find(this.#recorded, locked), locked].map((entry) => entry?.secrets?.join(', '))
    return {
      why:
        `Its secrets have the ids ${needs}, and keys has only ${has}. This is not damage: add one of the store's ` +
        'secrets to keys.',
    }
  }

  /** A store without keys takes any stack, and so does one that a restore is about to replace. */
  async #startAfresh({ why, cause }: Problem): Promise<boolean> {
    const { entries, open } = this.#layout
    const options = this.#options
    const isAlike = (entry: LayoutEntry, at: number): boolean =>
      this.#recorded[at] === find(this.#recorded, entry) && !this.#added.includes(entry) && !this.#lacksSecrets(entry)
    const from = [...this.#given.map(isAlike), false].indexOf(false)
    const differing = [...this.#recorded.slice(from), ...this.#given.slice(from)]
    const [prefix = ''] = differing.map((entry) => entry.prefix).sort((a, b) => a.length - b.length)
    const isInUse = this.#recorded.some((entry) => open.includes(idOf(entry)) && !find(this.#given, entry))
    const isVacant = !isInUse && (await this.#site.isVacant(prefix, derivedRecordsOf([...entries, ...this.#given])))
    const replaces = options.forRestore && !isInUse && !this.#place.remote && covers(this.#place.shown ?? '', prefix)
    if (!isVacant && !replaces) {
      if (cause !== undefined && options.salvage) return true
      const within = entries.filter((entry) => isUnder(entry.prefix, prefix) && !this.#recorded.includes(entry))
      throw wrongStack(
        `The data of ${this.#place.path}`,
        [...this.#recorded, ...within.slice(0, 3)],
        this.#given,
        why,
        cause,
      )
    }
    if (!isVacant) {
      const fence = fenceOf(this.#place.route.store)
      await fence.save([...fence.marks, [prefix, 0]], passed(options))
    } else if (this.#readOnlyAt >= 0 || !mayRecord(this.#place, this.#layout, options)) return true
    const others = entries.filter(
      (entry) => !this.#dropped.includes(entry) && !(isWrapper(entry) && covers(prefix, entry.prefix)),
    )
    const wiped = isVacant ? recordsOf([...differing, ...this.#dropped]) : [prefix]
    return (await unlessUnwritable(this.#site.replace(entries, merged(this.#given, others), wiped))) ?? true
  }

  async #record(proven: readonly LayoutEntry[]): Promise<boolean> {
    const { entries, leaseMs } = this.#layout
    const site = this.#site
    const keepers = this.#place.wrappers.filter(({ entry }) => entry.records && this.#added.includes(entry))
    // A wrapper beneath a read-only one still writes its records as it opens.
    const writes = this.#readOnlyAt < 0 || keepers.some(({ step = Infinity }) => step > this.#readOnlyAt)
    if (!writes || !mayRecord(this.#place, this.#layout, this.#options)) return true

    const withSecrets = proven.map((entry) => {
      const recorded = find(this.#recorded, entry)
      if (!recorded || !this.#hasNewSecret(entry)) return recorded ?? entry
      return { ...recorded, secrets: [entry.secrets?.[0] as string, ...(recorded.secrets ?? [])] }
    })
    const others = entries.filter((entry) => !this.#dropped.includes(entry))
    const next = merged(withSecrets, others)
    if (JSON.stringify(next) === JSON.stringify(entries) && !this.#layout.isDamaged) return true
    const fresh: LayoutEntry[] = []
    for (const { entry } of keepers) if (await site.isVacant(entry.records as string, [])) fresh.push(entry)
    const written = await unlessUnwritable(site.replace(entries, next, recordsOf(this.#dropped)))
    if (!written) return written === undefined
    this.#options.onChange?.({ place: this.#place, before: entries, added: this.#added, fresh: recordsOf(fresh) })
    // Writers in other processes lack the new wrapper. They must have stopped before it reads the data.
    if (leaseMs > 0 && fresh[0] && !(await site.isVacant(fresh[0].prefix, []))) {
      await sleep(leaseMs, this.#options.signal)
    }
    return true
  }
}

function isEncoder({ kind }: LayoutEntry): boolean {
  return kind === 'encoder'
}

/** A wrapper over fewer keys lies above one over more, so a stable sort keeps each key's wrappers in their order. */
function merged(stack: readonly LayoutEntry[], others: readonly LayoutEntry[]): LayoutEntry[] {
  const rest = others.filter((entry) => !find(stack, entry))
  return [...stack, ...rest].sort((a, b) => a.prefix.length - b.prefix.length)
}
