// What a stack means for the layout record of each of its back ends.

import { isPromise } from '../../async/promises.js'
import type { CallOptions, Datastore } from '../../contract/datastore.js'
import type { Link, RemoteLayer, Span } from '../../contract/declarations.js'
import { RECORDS_PREFIX, covers } from '../../contract/keys.js'
import { type LayoutEntry, type LayoutSite, idOf } from '../../contract/layout.js'
import { guardOf } from '../../runtime/layout/guard.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'
import { type Route, routesOf, spanThrough, whyUnavailable } from '../../runtime/stack/routes.js'
import { AbstractDatastore } from '../abstract-datastore.js'

/** A wrapper on the way to a back end. `step` is its place in the route, unless it lies in another process. */
interface Wrapper {
  entry: LayoutEntry
  step?: number
}

/** One way from the top of a stack to a back end, in this process or another. */
export interface Place {
  /** To the back end, or to the store that stands for its stack. */
  route: Route
  remote: RemoteLayer | undefined
  path: string
  durable: boolean
  /** The prefix of the back end's keys that are visible at the top of the stack. */
  shown: string | undefined
  /** From the back end upwards. */
  wrappers: Wrapper[]
  site(options: CallOptions): LayoutSite
}

const WHOLE: Span = { outer: '', inner: '', exact: true }

/** The places of the back ends that are open, or should be. */
export function placesOf(top: Datastore): Place[] {
  return routesOf(top).flatMap((route) => (route.isBackEnd && !whyUnavailable([route]) ? placesAt(route) : []))
}

export function placesAt(route: Route): Place[] {
  const { store, path, span } = route
  const { remote } = memberOf(store).declared
  if (!remote) {
    // A hand-written back end that no wrapper has seen.
    if (!guardOf(memberOf(store))) return []
    const site = (options: CallOptions): LayoutSite => siteOf(store, options)
    const { durable } = store.traits
    return [{ route, remote, path, durable, shown: span?.inner, wrappers: wrappersOn(route), site }]
  }
  const backEnds = remote.layers().filter(({ layout }) => layout)
  return backEnds.flatMap((layer, index): Place[] => {
    if (!layer.layout || !layer.span) return []
    const site = (options: CallOptions): LayoutSite => remote.layout(index, options)
    const shown = span && spanThrough(span, { prefixes: layer.span })?.inner
    const { durable } = layer.layout
    return [
      {
        route,
        remote: layer,
        path: `${path} > ${layer.path}`,
        durable,
        shown,
        wrappers: wrappersOn(route, layer),
        site,
      },
    ]
  })
}

export function entriesOf({ wrappers }: Place): LayoutEntry[] {
  return wrappers.map(({ entry }) => entry)
}

/** The record of a back end of this process. Its calls wait for the back end's lock. */
function siteOf(backEnd: Datastore, options: CallOptions): LayoutSite {
  const member = memberOf(backEnd)
  const record = guardOf(member)?.record as LayoutSite
  const calls = member.lifecycle?.isOpen ? AbstractDatastore.callsOf(member.store) : undefined
  const asCall = <T>(run: () => Promise<T>): Promise<T> => calls?.asRead([], options, run) ?? run()
  return {
    read: (anew) => (anew ? asCall(() => record.read(true)) : record.read(false)),
    isVacant: (prefix, spared) => asCall(() => record.isVacant(prefix, spared)),
    replace: (seen, entries, wiped) => asCall(() => record.replace(seen, entries, wiped)),
  }
}

/**
 * The route's wrappers that belong in the record, from the back end upwards. Wrappers above one that maps keys by more
 * than a prefix are left out, since nothing says which of the back end's keys are theirs.
 */
export function wrappersOn({ steps }: Route, remote?: RemoteLayer): Wrapper[] {
  const wrappers: Wrapper[] = (remote?.layout?.entries ?? []).map((entry) => ({ entry }))
  const links = [...steps.map(({ link }) => link), ...(remote?.span ? [{ prefixes: remote.span }] : [])]
  if (remote && !remote.span?.exact) return wrappers
  for (const [step, { parent, link }] of [...steps.entries()].reverse()) {
    const member = memberOf(parent)
    const kind = kindOf(member, link)
    const span = kind && spanOf(links.slice(step))
    if (!kind || !span?.exact) continue
    const { records, derivesRecords = link.replica && 'mirror', secrets } = member.declared
    const entry: LayoutEntry = {
      kind,
      type: parent.traits.type === member.defaultType ? 'custom' : parent.traits.type,
      prefix: span.inner,
      outer: span.outer,
    }
    while (wrappers.some((other) => idOf(other.entry) === idOf(entry))) entry.nth = (entry.nth ?? 0) + 1
    const name = records?.name ?? derivesRecords
    const own = name && `${RECORDS_PREFIX}/${name.replace(/^\//, '')}`
    if (own && covers(span.outer, own)) entry.records = span.inner + own.slice(span.outer.length)
    const ids = secrets?.()
    if (ids && !isPromise(ids)) entry.secrets = ids
    wrappers.push({ entry, step })
  }
  return wrappers
}

/** Where the keys of the wrapper with the first of these links lie beneath the last. */
export function spanOf(links: readonly Link[]): Span | undefined {
  return links.reduce<Span | undefined>((span, link) => span && spanThrough(span, link), WHOLE)
}

/**
 * The wrapper's kind of entry in a layout record, if it gets one. A hand-written wrapper gets none, since it does not
 * say when it opens. Nor does a transform that has no `decodeValue`, since the data can be read without it.
 */
export function kindOf({ store, declared, lifecycle }: Member, link: Link): LayoutEntry['kind'] | undefined {
  if (!lifecycle) return undefined
  if (declared.records) return 'history'
  if (declared.derivesRecords ?? link.replica) return 'keeper'
  if (link.transformsValues) return AbstractDatastore.callsOf(store)?.driver.readsAsStored ? undefined : 'encoder'
  return link.prefixes && link.holds ? 'mount' : undefined
}

/** The kinds of entry that the wrapper gets in the layout records beneath its children. */
export function kindsOf(wrapper: Member): LayoutEntry['kind'][] {
  return wrapper.children.flatMap((_, index) => kindOf(wrapper, wrapper.declared.link?.(index) ?? {}) ?? [])
}

/** Tells the store at the end of the route that these wrappers are open above it, until each of them closes. */
export function announce({ store, steps }: Route, wrappers: readonly Wrapper[]): void {
  for (const { entry, step = -1 } of wrappers) {
    const wrapper = steps[step]?.parent
    if (wrapper) memberOf(wrapper).announceTo(memberOf(store), idOf(entry))
  }
}
