import type { Range } from './datastore.js'
import { compareKeys, isUnder } from './keys.js'
import { quote } from './messages.js'

/** The bounds of a range. A missing one is open. */
export type Bounds = Pick<Range, 'gte' | 'lt'>

/** The least string that sorts after `key`. */
export function successor(key: string): string {
  return `${key}\0`
}

/** All keys beneath a normalized prefix. `0` is the character after `/`. */
export function boundsOfPrefix(prefix: string): { gte: string; lt: string } {
  return { gte: `${prefix}/`, lt: `${prefix}0` }
}

/** The keys that lie in both. */
export function intersect(a: Bounds, b: Bounds): Bounds {
  return {
    gte: a.gte === undefined || (b.gte !== undefined && compareKeys(b.gte, a.gte) > 0) ? b.gte : a.gte,
    lt: a.lt === undefined || (b.lt !== undefined && compareKeys(b.lt, a.lt) < 0) ? b.lt : a.lt,
  }
}

/** Whether no key lies within the bounds. */
export function isEmpty({ gte = '', lt }: Bounds): boolean {
  return lt !== undefined && compareKeys(gte, lt) >= 0
}

export function contains({ gte, lt }: Bounds, key: string): boolean {
  return (gte === undefined || compareKeys(key, gte) >= 0) && (lt === undefined || compareKeys(key, lt) < 0)
}

/** The parts of the bounds that lie beneath none of the prefixes, which are in order. */
export function around(bounds: Bounds, prefixes: readonly string[]): Bounds[] {
  const spans = prefixes.map(boundsOfPrefix)
  return [...spans, undefined]
    .map((span, at) => intersect(bounds, { gte: spans[at - 1]?.lt, lt: span?.gte }))
    .filter((part) => !isEmpty(part))
}

/** A span of keys, for a message. */
export function describeKeys({ gte, lt }: Bounds): string {
  if (gte === undefined && lt === undefined) return '(any key)'
  const prefix = gte?.slice(0, -1)
  if (prefix && gte === `${prefix}/` && lt === `${prefix}0`) return `(any key beneath ${quote(prefix)})`
  const shown = (bound: string): string => quote(bound.replace(/\0$/, ''))
  return `(keys ${gte === undefined ? 'from the first' : shown(gte)} to ${lt === undefined ? 'the last' : shown(lt)})`
}

/** What is left of a range once a scan has reached `key`. */
export function rangeAfter(range: Range, key: string): Range {
  return range.reverse ? { ...range, lt: key } : { ...range, gte: successor(key) }
}

/** Where the bounds lie once every key has `prefix` in front. */
export function addPrefix(bounds: Bounds, prefix: string): Bounds {
  const { gte = '/', lt = '0' } = intersect(bounds, boundsOfPrefix(''))
  return { gte: prefix + gte, lt: prefix + lt }
}

/** The part of the bounds beneath `prefix`, with the prefix taken off; `undefined` if there is none. */
export function stripPrefix(bounds: Bounds, prefix: string): Bounds | undefined {
  const inside = intersect(bounds, boundsOfPrefix(prefix))
  if (isEmpty(inside)) return undefined
  const strip = (bound = ''): string | undefined => (isUnder(bound, prefix) ? bound.slice(prefix.length) : undefined)
  return { gte: strip(inside.gte), lt: strip(inside.lt) }
}
