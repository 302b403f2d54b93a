import type { Datastore } from '../../framework.js'
import {
  type DeadlineListener,
  type Route,
  declarationsOf,
  isUnder,
  keyAtTop,
  lifecycleOf,
  recentWritesOf,
  routesOf,
} from '../../kit.js'

/** A back end, and how many of its writes the cache has heard of. */
interface Watched {
  routes: Route[]
  writes: ReturnType<typeof recentWritesOf>
  seen: number
}

/** What a cache must know of the stores beneath it. Keys are spelled as the cache does. */
export class Beneath {
  /** A store there changes many keys in several steps, as a journal does in a rollback, and has reads wait meanwhile. */
  readonly keepsHistory: boolean
  readonly #routes = new Map<Datastore, Route[]>()
  readonly #watched: Watched[] = []
  /** The ways to the back ends that get writes of which the cache does not hear. */
  readonly #shared: Route[]
  readonly #isAllShared: boolean

  constructor(child: Datastore) {
    const all = routesOf(child).filter(({ span }) => span)
    for (const route of all) this.#routes.set(route.store, [...(this.#routes.get(route.store) ?? []), route])
    for (const [store, routes] of this.#routes) {
      const writes = routes[0]?.isBackEnd && recentWritesOf(store)
      if (writes) this.#watched.push({ routes, writes, seen: writes.count })
    }
    const backEnds = all.filter(({ isBackEnd }) => isBackEnd)
    this.keepsHistory = backEnds.some(passesHistory)
    // A hand-written back end lists no writes, so a rollback there is as good as another process's write.
    this.#shared = backEnds.filter(
      (route) => declarationsOf(route.store).shared ?? (!lifecycleOf(route.store) && passesHistory(route)),
    )
    this.#isAllShared = this.#shared.length === backEnds.length
  }

  /** Whether the key may change with no word to the cache. */
  isShared(key: string): boolean {
    return this.#shared.length > 0 && (this.#isAllShared || this.#shared.some((route) => landsAt(route, key)))
  }

  /** Tells what this process has written there since the last call: each key, or `undefined` for too many to list. */
  catchUp(onWritten: (key: string | undefined) => void): void {
    for (const watched of this.#watched) {
      const { routes, writes, seen } = watched
      if (writes.count === seen) continue
      watched.seen = writes.count
      for (const key of spelledAtTop(routes, writes.since(seen)) ?? [undefined]) onWritten(key)
    }
  }

  /** The keys that a deadline from this source is for. None if that cannot be told. */
  keysOf(source: Parameters<DeadlineListener>[1]): string[] {
    return (source && spelledAtTop(this.#routes.get(source.store) ?? [], [source.key])) ?? []
  }
}

function passesHistory({ steps }: Route): boolean {
  return steps.some(({ parent }) => declarationsOf(parent).records)
}

function spelledAtTop(routes: readonly Route[], stored: readonly string[] | undefined): string[] | undefined {
  try {
    return stored?.flatMap((key) => routes.flatMap((route) => keyAtTop(route, key) ?? []))
  } catch {
    // A wrapper's `decodeKey` may throw for a key that is another's.
    return undefined
  }
}

function landsAt({ steps }: Route, top: string): boolean {
  let key = top
  for (const { link } of steps) {
    const { outer = '', inner = '' } = link.prefixes ?? {}
    if (!isUnder(key, outer) || link.holds?.(key) === false) return false
    key = link.encodeKey?.(key) ?? inner + key.slice(outer.length)
  }
  return true
}
