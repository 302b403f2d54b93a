import type { Datastore } from '../../contract/datastore.js'
import type { LayerFacts, RemoteLayer } from '../../contract/declarations.js'
import { UnsupportedError } from '../../contract/errors.js'
import { isUnder } from '../../contract/keys.js'
import { type Member, memberOf } from './member.js'
import { type Route, keyAtBottom, routesOf, spanThrough } from './routes.js'

/** One store of a stack, by one way down to it. */
export interface Layer extends LayerFacts {
  /** The way to the store or, if that lies in another process's stack, to the store that stands for that stack. */
  route: Route
  /** In that case, the layer as its own stack describes it. */
  remote?: RemoteLayer
}

/** What a store and all beneath it are, in this process and behind shared stores. */
export class Stack {
  /** The store first, and each layer after its parent. */
  readonly layers: readonly Layer[]
  readonly expires: boolean
  readonly encrypts: boolean
  /** A store in it keeps a history, as a journal does. */
  readonly keepsHistory: boolean
  /** Other processes may write to a back end. */
  readonly isShared: boolean
  /** No lock is known to keep other writers out, and each back end honours `expect`. A hand-written one does not. */
  readonly needsExpect: boolean

  /** @internal */
  constructor(top: Datastore) {
    const layers = (this.layers = layersOf(top))
    const backEnds = layers.filter(({ isBackEnd, remote }) => isBackEnd && !remote)
    this.expires = layers.some(({ expires }) => expires)
    this.encrypts = layers.some(({ encrypts }) => encrypts)
    this.keepsHistory = layers.some(({ does }) => does === 'records the writes')
    this.isShared = backEnds.some(({ shared }) => shared)
    this.needsExpect =
      backEnds.every(({ route }) => memberOf(route.store).lifecycle) && backEnds.some(({ shared }) => shared !== false)
  }

  /** Whether this key of the top reaches the layer. */
  reaches(key: string, { route, remote }: Layer): boolean {
    const there = keyAtBottom(route, key)
    if (there === undefined || !remote) return there !== undefined
    return !!remote.span && isUnder(there, remote.span.outer) && !remote.except.some((taken) => isUnder(there, taken))
  }

  /** The wrappers on the way to the layer, top first. */
  above({ parent }: Layer): Layer[] {
    const layer = this.layers[parent]
    return layer ? [...this.above(layer), layer] : []
  }
}

/** The description of a stack. That of an open one is worked out once. */
export function stackOf(store: Datastore): Stack {
  const member = memberOf(store)
  if (member.lifecycle?.isOpen === false) return new Stack(store)
  return (member.description ??= new Stack(store)) as Stack
}

/**
 * The stack's one store with this role. If the app's first call goes to that store, it opens the whole stack, so that
 * closing the stack closes it. One `BlobDatastore` over another with the same keys counts for both.
 */
export function findOnly(store: Datastore, role: 'journal' | 'blobs'): Layer {
  const stack = stackOf(store)
  const found: Layer[] = []
  for (const layer of stack.layers.filter((each) => each.role === role)) {
    const { route, remote, span } = layer
    const isSame = (other: Layer): boolean =>
      (other.route.store === route.store && other.remote === remote) ||
      (role === 'blobs' &&
        stack.above(layer).includes(other) &&
        other.span?.outer === span?.outer &&
        other.span?.inner === span?.inner)
    if (!found.some(isSame)) found.push(layer)
  }
  const [only, other] = found
  if (!only || other) {
    const has = only
      ? `several: ${found.map(({ path }) => path).join(', and ')}. Give the part of it that is meant`
      : 'none'
    throw new UnsupportedError(`The stack must have one ${role} wrapper, and it has ${has}.`)
  }
  if (only.route.steps.length > 0) memberOf(only.route.store).foundThrough = new WeakRef(memberOf(store))
  return only
}

function layersOf(top: Datastore): Layer[] {
  const layers: Layer[] = []
  /** Where each layer is in the list, by the last step of its route. A route shares its other steps with its parent's. */
  const places = new Map<unknown, number>()
  for (const route of routesOf(top)) {
    const { store, path, steps, span, isBackEnd } = route
    const { declared } = memberOf(store)
    const { expires = false, defaultTtlMs, encrypts = false, role, shared, remote } = declared
    const recordsName = declared.records?.name ?? declared.derivesRecords
    const parent = places.get(steps.at(-2)) ?? -1
    const facts = { type: store.traits.type, path, parent, isBackEnd, span, does: whatItDoes(memberOf(store)) }
    const place =
      layers.push({ ...facts, expires, defaultTtlMs, encrypts, role, shared, recordsName, route } as Layer) - 1
    places.set(steps.at(-1), place)
    for (const each of remote?.layers() ?? []) {
      const through = span && each.span && spanThrough(span, { prefixes: each.span })
      layers.push({
        ...each,
        path: `${path} > ${each.path}`,
        parent: place + 1 + each.parent,
        span: through && { ...through, exact: through.exact && each.span?.exact === true },
        route,
        remote: each,
      })
    }
  }
  return layers
}

export function whatItDoes({ children, declared }: Member): Layer['does'] {
  if (declared.records) return 'records the writes'
  if (declared.derivesRecords) return 'keeps records of the data'
  const links = children.map((_, index) => declared.link?.(index))
  if (links.some((link) => link?.replica !== undefined)) return 'keeps several copies'
  return links.some((link) => link?.transformsValues) ? 'encodes the values' : undefined
}
