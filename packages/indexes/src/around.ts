import { type Bounds, boundsOfPrefix, intersect, isEmpty } from '#kit'

/** The parts of the bounds that lie beneath none of the prefixes, which are in order. */
export function around(bounds: Bounds, prefixes: readonly string[]): Bounds[] {
  const spans = prefixes.map(boundsOfPrefix)
  return [...spans, undefined]
    .map((span, at) => intersect(bounds, { gte: spans[at - 1]?.lt, lt: span?.gte }))
    .filter((part) => !isEmpty(part))
}
