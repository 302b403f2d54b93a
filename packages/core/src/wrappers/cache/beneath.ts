import type { Datastore } from '../../framework.js'
import { type Layer, type Route, type Stack, keyAtTop, lifecycleOf, recentWritesOf, stackOf } from '../../kit.js'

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
  readonly #stack: Stack
  readonly #watched: Watched[]
  /** The back ends that get writes of which the cache does not hear. */
  readonly #shared: Layer[]
  readonly #isAllShared: boolean

  constructor(child: Datastore) {
    const stack = (this.#stack = stackOf(child))
    const backEnds = stack.layers.filter(({ isBackEnd, span, remote }) => isBackEnd && span && !remote)
    const routes = backEnds.map(({ route }) => route)
    this.#watched = Array.from(new Set(routes.map(({ store }) => store)), (store) => {
      const writes = recentWritesOf(store)
      return { routes: routes.filter((route) => route.store === store), writes, seen: writes.count }
    })
    this.keepsHistory = stack.keepsHistory
    // A hand-written back end lists no writes, so a rollback there is as good as another process's write.
    this.#shared = backEnds.filter(({ shared, route }) => shared ?? (!lifecycleOf(route.store) && stack.keepsHistory))
    this.#isAllShared = this.#shared.length === backEnds.length
  }

  /** Whether the key may change with no word to the cache. */
  isShared(key: string): boolean {
    return (
      this.#shared.length > 0 && (this.#isAllShared || this.#shared.some((layer) => this.#stack.reaches(key, layer)))
    )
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
}

function spelledAtTop(routes: readonly Route[], stored: readonly string[] | undefined): string[] | undefined {
  try {
    return stored?.flatMap((key) => routes.flatMap((route) => keyAtTop(route, key) ?? []))
  } catch {
    // A wrapper's `decodeKey` may throw for a key that is another's.
    return undefined
  }
}
