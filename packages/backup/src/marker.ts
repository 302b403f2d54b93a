import { type CallOptions, type Datastore, LimitError } from '#core'
import { type RestoreMarker, type Mark, type Route, covers, fenceOf, keyAtTop } from '#kit'
import { type ShownRoute, isCurrent, shownRoutesOf } from './reached.js'

/** A back end that a restore writes to. */
interface Marked {
  fence: RestoreMarker
  routes: Route[]
  /** Those of its keys that the restore replaces. */
  prefixes: string[]
}

/** The marks that say, in each back end that a restore writes to, that it has not finished. */
export class Marker {
  readonly #backEnds: Marked[]
  readonly #places: number

  /** Throws if a back end cannot hold a marker. */
  constructor(store: Datastore) {
    const all = writableBackEndsOf(store)
    const cramped = all.find(({ store }) => store.traits.maxKeyBytes < fenceOf(store).key.length)
    if (cramped) {
      throw new LimitError(
        `A restore needs keys of ${fenceOf(cramped.store).key.length} bytes, which ${cramped.path} cannot hold.`,
      )
    }
    this.#backEnds = Array.from(new Set(all.map((route) => route.store)), (backEnd) => {
      const routes = all.filter((route) => route.store === backEnd)
      return { fence: fenceOf(backEnd), routes, prefixes: [...new Set(routes.map(({ span }) => span.inner))] }
    })
    this.#places = this.#backEnds.reduce((sum, { prefixes }) => sum + prefixes.length, 0)
  }

  /** Lets calls through to back ends that are marked, for as long as `work` runs. The caller holds all traffic. */
  async lifted<T>(work: () => Promise<T>): Promise<T> {
    for (const { fence } of this.#backEnds) fence.lifted = true
    try {
      return await work()
    } finally {
      for (const { fence } of this.#backEnds) fence.lifted = false
    }
  }

  /**
   * Whether an earlier restore into this same stack left a mark. One is enough, since it may have died while setting or
   * removing them. A restore into one store of the stack is told apart by its count of places.
   */
  async isSet(options: CallOptions): Promise<boolean> {
    let found = false
    await this.#onEach(async ({ fence, prefixes }) => {
      await fence.load(options)
      found ||= fence.marks.some(([prefix, places]) => prefixes.includes(prefix) && places === this.#places)
    })
    return found
  }

  set(options: CallOptions): Promise<void> {
    return this.#onEach((backEnd) => {
      const own = backEnd.prefixes.map((prefix) => [prefix, this.#places] as const)
      return backEnd.fence.save([...othersMarks(backEnd), ...own], options)
    })
  }

  remove(options: CallOptions): Promise<void> {
    return this.#onEach((backEnd) => backEnd.fence.save(othersMarks(backEnd), options))
  }

  async #onEach(step: (backEnd: Marked) => Promise<void>): Promise<void> {
    for (const backEnd of this.#backEnds) {
      if (backEnd.routes.every(({ steps }) => steps.some(({ link }) => link.replica?.().state === 'unavailable')))
        continue
      try {
        await step(backEnd)
      } catch (error) {
        // A mirror goes on without a side that has failed, and so does a restore into it.
        if (backEnd.routes.some(isCurrent)) throw error
      }
    }
  }
}

/** The keys of the stack's markers as its top spells them, where they show. They are not data. */
export function markerKeysOf(store: Datastore): ReadonlySet<string> {
  return new Set(writableBackEndsOf(store).flatMap((route) => spell(route) ?? []))
}

function writableBackEndsOf(store: Datastore): ShownRoute[] {
  return shownRoutesOf(store).filter(({ isBackEnd, readOnly }) => isBackEnd && !readOnly)
}

/** The marks of restores into parts of the back end that this one does not replace. */
function othersMarks({ fence, prefixes }: Marked): Mark[] {
  return fence.marks.filter(([marked]) => !prefixes.some((prefix) => covers(prefix, marked)))
}

function spell(route: Route): string | undefined {
  try {
    return keyAtTop(route, fenceOf(route.store).key)
  } catch {
    // A wrapper that encrypts keys cannot decode this one.
    return undefined
  }
}
