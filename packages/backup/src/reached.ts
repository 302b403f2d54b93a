import type { Datastore } from '#core'
import { type Route, routesOf } from '#kit'

/** A route by which some keys of its store show at the top. */
export type ShownRoute = Route & { span: NonNullable<Route['span']> }

export function shownRoutesOf(stack: Datastore): ShownRoute[] {
  return routesOf(stack).filter((route): route is ShownRoute => route.span !== undefined)
}

/** False for a store in a replica that is closed or has missed writes. */
export function isCurrent({ steps }: Route): boolean {
  return steps.every(({ link }) => ['current', 'damaged', undefined].includes(link.replica?.().state))
}
