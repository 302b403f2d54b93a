import { isUnder, normalizePrefix } from '../datastore/keys.js'
import { hooksOf, linkTo } from '../stack/hooks.js'
import type { Member } from '../stack/member.js'
import { type Route, walk } from '../stack/walk.js'

/** The part of a store that the top of a stack reaches by one route. */
export interface Reach {
  member: Member
  route: Route
  /** The store's keys beneath `inner` are the top's keys beneath `outer`. Both are normalized prefixes. */
  inner: string
  outer: string
  /** False if a wrapper maps keys in a way of its own. `inner` then holds at least the keys reached. */
  exact: boolean
  readOnly: boolean
  /** False for a side of a mirror that is not open. */
  available: boolean
}

/** What can be reached of every store in the stack, parents first. */
export function reachesOf(root: Member): Reach[] {
  return walk(root).flatMap(({ member, routes }) => routes.flatMap((route) => follow(member, route) ?? []))
}

/** Whether it is a back end that is reached. A mount with no children is not one. */
export function isBackEnd({ member }: Reach): boolean {
  return member.children.length === 0 && !hooksOf(member.store)[linkTo]
}

/** Whether all keys beneath the prefix `part` lie beneath `whole`. */
export function covers(whole: string, part: string): boolean {
  return part === whole || isUnder(part, whole)
}

function follow(member: Member, route: Route): Reach | undefined {
  const reach: Reach = { member, route, inner: '', outer: '', exact: true, readOnly: false, available: true }
  for (const { parent, link } of route.steps) {
    reach.available &&= !link.unavailable?.()
    reach.readOnly ||= link.readOnly === true
    if (!link.boundsOut) continue
    const { type } = parent.store.traits
    const prefix = normalizePrefix(link.label ?? '')
    if (link.label === undefined || (type !== 'namespace' && type !== 'mount')) {
      reach.inner = ''
      reach.exact = false
    } else if (type === 'namespace') {
      reach.inner = prefix + reach.inner
    } else if (covers(prefix, reach.inner)) {
      reach.inner = reach.inner.slice(prefix.length)
    } else if (covers(reach.inner, prefix)) {
      reach.outer += prefix.slice(reach.inner.length)
      reach.inner = ''
    } else {
      return undefined
    }
  }
  return reach
}
