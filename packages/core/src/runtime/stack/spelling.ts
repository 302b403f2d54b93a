import type { Finding } from '../../contract/capabilities.js'
import type { Datastore } from '../../contract/datastore.js'
import { CorruptError } from '../../contract/errors.js'
import { quote, reword } from '../../contract/messages.js'
import { type Bounds, boundsOfPrefix, successor } from '../../contract/ranges.js'
import { memberOf } from './member.js'
import { type Routes, boundsAtTop, keyAtTop, walk } from './routes.js'

// A store words a message in its own keys. These functions put it in the keys of the top of the stack.

const QUOTED = String.raw`"(?:[^"\\\p{Cc}]|\\["\\bfnrt]|\\u[\da-f]{4})*"`
/** What `describeKeys` writes, or any quoted text. */
const KEYS = new RegExp(
  String.raw`\((?:any key(?: beneath (${QUOTED}))?|keys (?:from the first|(${QUOTED})) to (?:the last|(${QUOTED})))\)|${QUOTED}`,
  'gu',
)

/** A span of keys for a message. It is recognized there, also once the message has become a part of another. */
export function describeKeys({ gte, lt }: Bounds): string {
  if (gte === undefined && lt === undefined) return '(any key)'
  const prefix = gte?.slice(0, -1)
  if (prefix && gte === `${prefix}/` && lt === `${prefix}0`) return `(any key beneath ${quote(prefix)})`
  const shown = (bound: string): string => quote(bound.replace(/\0$/, ''))
  return `(keys ${gte === undefined ? 'from the first' : shown(gte)} to ${lt === undefined ? 'the last' : shown(lt)})`
}

/** By the first route on which it shows at the top. */
const visibleKey = (routes: Routes, key: string): string | undefined =>
  routes.map((route) => keyAtTop(route, key)).find(Boolean)
const visibleBounds = (routes: Routes, bounds: Bounds): Bounds | undefined =>
  routes.map((route) => boundsAtTop(route, bounds)).find(Boolean)

/** A store's finding as the top of the stack spells it. What does not show there is kept in the message. */
export function findingAtTop(routes: Routes, { key, range, ...rest }: Finding): Finding & { path: string } {
  const finding: Finding & { path: string } = {
    ...rest,
    message: messageAtTop(routes, rest.message, key),
    path: routes[0].path,
  }
  if (key !== undefined) {
    const spelled = visibleKey(routes, key)
    if (spelled === undefined) finding.message += ` (Its key there, ${quote(key)}, is not visible from here.)`
    else finding.key = spelled
  }
  const spelled = range && visibleBounds(routes, range)
  if (spelled) finding.range = spelled
  return finding
}

/** A store's message, with `key` and any span of keys in it as the top of the stack spells them. */
function messageAtTop(routes: Routes, message: string, key: string | undefined): string {
  const parse = (quoted: string): string => JSON.parse(quoted) as string
  return message.replace(KEYS, (found: string, prefix?: string, first?: string, last?: string) => {
    // Other quoted text may be the path of a file.
    if (found.startsWith('"'))
      return key !== undefined && found === quote(key) ? quote(visibleKey(routes, key) ?? key) : found
    const own = prefix
      ? boundsOfPrefix(parse(prefix))
      : { gte: first && parse(first), lt: last && successor(parse(last)) }
    const range = visibleBounds(routes, own)
    return range ? describeKeys(range) : '(keys that are not visible from here)'
  })
}

/** Where each error was first thrown, and what it said there. */
const origins = new WeakMap<Error, { store: Datastore; message: string; key: string | undefined }>()

/** Notes that the error's message names a key as this store spells it. */
export function thrownBy(store: Datastore, error: Error, key?: string): Error {
  origins.set(error, { store, message: error.message, key })
  return error
}

/**
 * Rewords an error from within the store's stack, in the store's own spelling of keys. Calls on keys go without:
 * a `catch` would slow each, and its caller has the key.
 */
export function respellError(store: Datastore, error: unknown): void {
  if (!(error instanceof Error)) return
  const top = memberOf(store)
  if (error instanceof CorruptError && top.children.length === 0 && !origins.has(error)) thrownBy(top.store, error)
  const origin = origins.get(error)
  const routes = origin && walk(top).get(memberOf(origin.store))
  if (routes) reword(error, messageAtTop(routes, origin.message, origin.key))
}
