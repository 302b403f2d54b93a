import type { Datastore } from '../../framework.js'
import { type Layer, type Route, type Stack, keyAtTop, lifecycleOf, recentWritesOf, stackOf } from '../../kit.js'

/** A back end, and how many of its writes the cache has heard of. */
interface Watched {
  routes: Route[]
  writes: ReturnType<typeof recentWritesOf>
  seen: number
}

/** What a cache must know about the stores beneath it. All keys here are as the cache sees them. */
export class Beneath {
  /** A store beneath changes many keys in several steps while reads wait, as a journal does in a rollback. */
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
    // A back end that extends no base class does not report its writes. The cache would miss a rollback there, so
    // beneath a journal it is treated as if other processes wrote to it.
    this.#shared = backEnds.filter(({ shared, route }) => shared ?? (!lifecycleOf(route.store) && stack.keepsHistory))
    this.#isAllShared = this.#shared.length === backEnds.length
  }

  /** Whether the key may change without the cache being told. */
  isShared(key: string): boolean {
    return (
      this.#shared.length > 0 && (this.#isAllShared || this.#shared.some((layer) => this.#stack.reaches(key, layer)))
    )
  }

  /**
   * Reports each key that this process has written beneath since the last call, or `undefined` if there are too many.
   */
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
    // A wrapper's `decodeKey` may throw for a key that it did not write.
    return undefined
  }
}
