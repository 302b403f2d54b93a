import type { Datastore } from '../../contract/datastore.js'
import type { Link, Span } from '../../contract/declarations.js'
import { covers, isUnder } from '../../contract/keys.js'
import { type Bounds, addPrefix, stripPrefix } from '../../contract/ranges.js'
import { type Member, memberOf } from './member.js'

/** One way down from the top of a stack to a store. */
export interface Route {
  store: Datastore
  /** Such as `measure > mount[/blocks] > flatfs`. */
  path: string
  /** The wrappers on the way, top first, each with the index of the next store among its children. */
  steps: readonly { parent: Datastore; index: number; link: Link }[]
  /** A mount with no children is not one. */
  isBackEnd: boolean
  /** A link on the way is read-only, or a store there was opened so. */
  readOnly: boolean
  /** `undefined` if none of the store's keys shows at the top. */
  span: Span | undefined
}

/** The ways to one store. The first gives it its path. */
export type Routes = [Route, ...Route[]]

/** The most routes that are kept to one store. Wrappers that share children can make exponentially many. */
const MAX_ROUTES = 1024

/** The ways to every store in the stack, the top first and each store after all of its parents. */
export function routesOf(top: Datastore): Route[] {
  return [...walk(memberOf(top)).values()].flat()
}

export function walk(root: Member): Map<Member, Routes> {
  const parentsLeft = new Map<Member, number>()
  for (const member of root.subtree()) {
    for (const child of member.children) parentsLeft.set(child, (parentsLeft.get(child) ?? 0) + 1)
  }
  const reached = new Map<Member, Route[]>()
  const walked = new Map<Member, Routes>()
  const visit = (parent: Member, routes: Route[]): void => {
    walked.set(parent, routes as Routes)
    parent.children.forEach((member, index) => {
      const link = parent.declared.link?.(index) ?? {}
      const label = link.label ?? (parent.children.length > 1 ? String(index) : undefined)
      const step = `${label === undefined ? '' : `[${label}]`} > ${member.store.traits.type}`
      const own = reached.get(member) ?? []
      reached.set(member, own)
      for (const { path, steps, readOnly, span } of routes) {
        // Past the limit, still keep a writable route if all so far are read-only, since a repair needs one.
        if (own.length >= MAX_ROUTES && (readOnly || link.readOnly || !isReadOnly(own))) continue
        own.push({
          ...routeTo(member),
          path: path + step,
          steps: [...steps, { parent: parent.store, index, link }],
          readOnly: readOnly || link.readOnly === true || member.readOnly,
          span: span && spanThrough(span, link),
        })
      }
      const left = (parentsLeft.get(member) ?? 0) - 1
      parentsLeft.set(member, left)
      if (left === 0) visit(member, own)
    })
  }
  visit(root, [routeTo(root)])
  return walked
}

export function isReadOnly(routes: readonly Route[]): boolean {
  return routes.every(({ readOnly }) => readOnly)
}

/** Why none of the routes leads to its store right now, if none does. */
export function whyUnavailable(routes: readonly Route[]): string | undefined {
  const closed = routes.map(({ steps }) => steps.find(({ link }) => link.replica?.().state === 'unavailable'))
  const step = closed.every(Boolean) ? closed[0] : undefined
  return step && `it is a side of a ${step.parent.traits.type}. ${step.link.replica?.().reason}`
}

/** A key at the end of the route as the top of the stack spells it, or `undefined` if it does not show there. */
export function keyAtTop(route: Route, stored: string): string | undefined {
  return route.steps.reduceRight<string | undefined>((key, { link }) => key && keyAbove(link, key), stored)
}

/** The reverse: the key as the store at the end of the route spells it, or `undefined` if it does not land there. */
export function keyAtBottom({ steps }: Route, top: string): string | undefined {
  let key = top
  for (const { link } of steps) {
    const { outer = '', inner = '' } = link.prefixes ?? {}
    if (!isUnder(key, outer) || link.holds?.(key) === false) return undefined
    key = link.encodeKey?.(key) ?? inner + key.slice(outer.length)
  }
  return key
}

/** A prefix at the end of the route that holds all that the top has beneath this one, or `undefined` if none lands there. */
export function prefixAtBottom({ steps }: Route, top: string): string | undefined {
  let prefix = top
  for (const { parent, link } of steps) {
    const { outer = '', inner = '' } = link.prefixes ?? {}
    if (!link.prefixes && (link.encodeKey ?? link.decodeKey)) prefix = ''
    else if (covers(outer, prefix)) {
      if (link.prefixes && isShadowed(memberOf(parent), link, prefix)) return undefined
      prefix = inner + prefix.slice(outer.length)
    } else if (covers(prefix, outer)) prefix = inner
    else return undefined
  }
  return prefix
}

/** Whether a sibling at a deeper prefix takes all the keys beneath this one. */
function isShadowed({ children, declared }: Member, link: Link, prefix: string): boolean {
  const takesAll = (outer: string | undefined): boolean =>
    outer !== undefined && isUnder(outer, link.prefixes?.outer ?? '') && covers(outer, prefix)
  return (
    link.holds?.(`${prefix}/\0`) === false &&
    children.some((_, index) => takesAll(declared.link?.(index).prefixes?.outer))
  )
}

/** The wrapper's bounds that hold all that shows of these bounds of its child. */
export function boundsAbove(link: Link, stored: Bounds): Bounds | undefined {
  // Nothing says where a span of respelled keys lies above, so it may be anywhere.
  if (!link.prefixes) return link.decodeKey ? {} : stored
  const { outer, inner } = link.prefixes
  const shown = inner ? stripPrefix(stored, inner) : stored
  return shown && outer ? addPrefix(shown, outer) : shown
}

export function keyAbove(link: Link, stored: string): string | undefined {
  const { outer = '', inner = '' } = link.prefixes ?? {}
  const key = link.decodeKey
    ? link.decodeKey(stored)
    : isUnder(stored, inner)
      ? outer + stored.slice(inner.length)
      : undefined
  return key === undefined || link.holds?.(key) === false ? undefined : key
}

function routeTo({ store, children, declared, readOnly }: Member): Route {
  const span = { outer: '', inner: '', exact: true }
  return { store, path: store.traits.type, steps: [], isBackEnd: !children[0] && !declared.link, readOnly, span }
}

export function spanThrough(span: Span, link: Link): Span | undefined {
  if (!link.prefixes) return link.decodeKey ? { ...span, inner: '', exact: false } : span
  const { outer, inner } = link.prefixes
  if (covers(outer, span.inner)) return { ...span, inner: inner + span.inner.slice(outer.length) }
  return covers(span.inner, outer) ? { ...span, outer: span.outer + outer.slice(span.inner.length), inner } : undefined
}
