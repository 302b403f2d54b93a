import type { Finding } from '../capabilities/capabilities.js'
import type { Bounds } from '../datastore/ranges.js'
import { quote } from '../errors.js'
import { type Link, hooksOf, linkTo } from './hooks.js'
import type { Member } from './member.js'

/** One way down from the top of a stack to a store. */
export interface Route {
  /** Such as `measure > mount[/blocks] > flatfs`. */
  path: string
  /** Top first. */
  steps: readonly { parent: Member; link: Link }[]
}

/** A store in a stack, with the ways to it. */
export interface Place {
  member: Member
  /** The first route's. */
  path: string
  routes: Route[]
  /** Every way to it is read-only. */
  readOnly: boolean
}

/** Stores that share children can have exponentially many routes. They only serve to spell findings. */
const MAX_ROUTES = 1024

/** Every store in the stack, once, each after all of its parents. */
export function walk(root: Member): Place[] {
  const parentsLeft = new Map<Member, number>()
  for (const member of root.subtree()) {
    for (const child of member.children) parentsLeft.set(child, (parentsLeft.get(child) ?? 0) + 1)
  }

  const reached = new Map<Member, Place>()
  const places: Place[] = []
  const visit = (place: Place): void => {
    places.push(place)
    const parent = place.member
    parent.children.forEach((member, index) => {
      const link = hooksOf(parent.store)[linkTo]?.(index) ?? {}
      const label = link.label ?? (parent.children.length > 1 ? String(index) : undefined)
      const step = `${label === undefined ? '' : `[${label}]`} > ${member.store.traits.type}`
      const child = reached.get(member) ?? { member, path: place.path + step, routes: [], readOnly: true }
      reached.set(member, child)
      child.readOnly &&= place.readOnly || link.readOnly === true
      for (const route of place.routes.slice(0, MAX_ROUTES - child.routes.length)) {
        child.routes.push({ path: route.path + step, steps: [...route.steps, { parent, link }] })
      }
      const left = (parentsLeft.get(member) ?? 0) - 1
      parentsLeft.set(member, left)
      if (left === 0) visit(child)
    })
  }
  const path = root.store.traits.type
  visit({ member: root, path, routes: [{ path, steps: [] }], readOnly: false })
  return places
}

/** Why no route leads to the store right now, if none does. */
export function whyUnavailable(place: Place): string | undefined {
  const reasons = place.routes.map(({ steps }) => steps.map(({ link }) => link.unavailable?.()).find(Boolean))
  return reasons.every(Boolean) ? reasons[0] : undefined
}

/** A key at the end of the route as the top of the stack spells it, or `undefined` if it does not show there. */
export function keyAtTop(route: Route, key: string): string | undefined {
  return route.steps.reduceRight<string | undefined>(
    (inner, { link }) => (inner !== undefined && link.keyOut ? link.keyOut(inner) : inner),
    key,
  )
}

/** A name for a key that is the same through every stack, as far down as the links tell where the key lands. */
export function keyAtBottom(member: Member, key: string): string {
  for (const [index, child] of member.children.entries()) {
    const link = hooksOf(member.store)[linkTo]?.(index)
    const inner = link?.keyOut || member.children.length > 1 ? link?.keyIn?.(key) : key
    if (inner !== undefined) return keyAtBottom(child, inner)
  }
  return `${member.number}${key}`
}

function boundsAtTop(route: Route, bounds: Bounds): Bounds | undefined {
  return route.steps.reduceRight<Bounds | undefined>(
    (inner, { link }) => (inner && link.boundsOut ? link.boundsOut(inner) : inner),
    bounds,
  )
}

/** A store's finding as the top of the stack spells it. What does not show there is kept in the message. */
export function findingAtTop(place: Place, { key, range, ...rest }: Finding): Finding & { path: string } {
  const finding: Finding & { path: string } = { ...rest, path: place.path }
  if (key !== undefined) {
    const spelled = place.routes.map((route) => keyAtTop(route, key)).find((each) => each !== undefined)
    if (spelled === undefined) finding.message += ` (Its key there, ${quote(key)}, is not visible from here.)`
    else finding.key = spelled
  }
  const spelled = range && place.routes.map((route) => boundsAtTop(route, range)).find(Boolean)
  if (spelled) finding.range = spelled
  return finding
}
