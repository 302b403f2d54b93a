// A store names keys in its own spelling. These functions put the fields `key` and `range` in that of a store above.

import type { Finding } from '../../contract/capabilities.js'
import type { Link } from '../../contract/declarations.js'
import { ConflictError, DatastoreError } from '../../contract/errors.js'
import { quote } from '../../contract/messages.js'
import { type Bounds, describeKeys } from '../../contract/ranges.js'
import { type Route, type Routes, boundsAbove, keyAbove, keyAtTop } from './routes.js'

/** For each error that `errorAbove` made, what the first one said. */
const wordings = new WeakMap<Error, string>()

/**
 * The error that a wrapper throws for one of its child's, if the link between them spells keys differently. It is a copy,
 * since a back end may give one error to several callers.
 */
export function errorAbove(link: Link, error: unknown): unknown {
  if (!(error instanceof DatastoreError) || (error.key ?? error.range) === undefined) return error
  const key = error.key && keyAbove(link, error.key)
  if (error instanceof ConflictError) return key && key !== error.key ? new ConflictError(key, { cause: error }) : error
  const range = error.range && boundsAbove(link, error.range)
  if (key === error.key && range === error.range) return error
  const wording = wordings.get(error) ?? error.message
  const where = key ? `the key ${quote(key)}` : range ? describeKeys(range).slice(1, -1) : 'not visible'
  const copy = new Error(`${wording} From the top of the stack, that is ${where}.`, { cause: error })
  wordings.set(Object.setPrototypeOf(copy, Object.getPrototypeOf(error) as object) as Error, wording)
  return Object.assign(copy, { ...error }, { key, range })
}

/** A store's finding as the top of the stack spells it, by the first route on which it shows there. */
export function findingAtTop(routes: Routes, { key, range, ...rest }: Finding): Finding & { path: string } {
  const finding: Finding & { path: string } = { ...rest, path: routes[0].path }
  if (key !== undefined) {
    const spelled = routes.map((route) => keyAtTop(route, key)).find(Boolean)
    if (spelled === undefined) finding.message += ` (Its key there, ${quote(key)}, is not visible from here.)`
    else finding.key = spelled
  }
  const atTop = ({ steps }: Route): Bounds | undefined =>
    steps.reduceRight<Bounds | undefined>((bounds, { link }) => bounds && boundsAbove(link, bounds), range)
  const spelled = routes.map(atTop).find(Boolean)
  if (spelled) finding.range = spelled
  return finding
}
