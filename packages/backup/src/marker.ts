import { type CallOptions, type Datastore, LimitError } from '#core'
import { MARKER_KEY, type Reach, RestoreGuard, covers, isBackEnd, keyAtTop, memberOf, reachesOf } from '#core/internal'
import { isCurrent } from './sides.js'

/** A back end that a restore writes to. */
interface Marked {
  guard: RestoreGuard
  reaches: Reach[]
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
    const cramped = all.find(({ member }) => member.store.traits.maxKeyBytes < MARKER_KEY.length)
    if (cramped) {
      throw new LimitError(
        `A restore needs keys of ${MARKER_KEY.length} bytes, which ${cramped.route.path} cannot hold.`,
      )
    }
    this.#backEnds = Array.from(new Set(all.map(({ member }) => member)), (member) => {
      const reaches = all.filter((reach) => reach.member === member)
      return { guard: RestoreGuard.of(member), reaches, prefixes: [...new Set(reaches.map(({ inner }) => inner))] }
    })
    this.#places = this.#backEnds.reduce((sum, { prefixes }) => sum + prefixes.length, 0)
  }

  /** Lets calls through to back ends that are marked, for as long as `work` runs. The caller holds all traffic. */
  async lifted<T>(work: () => Promise<T>): Promise<T> {
    for (const { guard } of this.#backEnds) guard.lifted = true
    try {
      return await work()
    } finally {
      for (const { guard } of this.#backEnds) guard.lifted = false
    }
  }

  /**
   * Whether an earlier restore into this same stack left a mark. One is enough, since it may have died while setting or
   * removing them. A restore into one store of the stack is told apart by its count of places.
   */
  async isSet(options: CallOptions): Promise<boolean> {
    let found = false
    await this.#onEach(async ({ guard, prefixes }) => {
      await guard.load(options)
      guard.checkVersion()
      found ||= guard.marks.some(([prefix, places]) => prefixes.includes(prefix) && places === this.#places)
    })
    return found
  }

  set(options: CallOptions): Promise<void> {
    return this.#onEach((backEnd) => {
      const own = backEnd.prefixes.map((prefix) => [prefix, this.#places] as const)
      return backEnd.guard.save([...othersMarks(backEnd), ...own], options)
    })
  }

  remove(options: CallOptions): Promise<void> {
    return this.#onEach((backEnd) => backEnd.guard.save(othersMarks(backEnd), options))
  }

  async #onEach(step: (backEnd: Marked) => Promise<void>): Promise<void> {
    for (const backEnd of this.#backEnds) {
      if (!backEnd.reaches.some(({ available }) => available)) continue
      try {
        await step(backEnd)
      } catch (error) {
        // A mirror goes on without a side that has failed, and so does a restore into it.
        if (backEnd.reaches.some(isCurrent)) throw error
      }
    }
  }
}

/** The keys of the stack's markers as its top spells them, where they show. They are not data. */
export function markerKeysOf(store: Datastore): ReadonlySet<string> {
  return new Set(writableBackEndsOf(store).flatMap((reach) => spell(reach) ?? []))
}

function writableBackEndsOf(store: Datastore): Reach[] {
  return reachesOf(memberOf(store)).filter((reach) => isBackEnd(reach) && !reach.readOnly)
}

/** The marks of restores into parts of the back end that this one does not replace. */
function othersMarks({ guard, prefixes }: Marked): RestoreGuard['marks'] {
  return guard.marks.filter(([marked]) => !prefixes.some((prefix) => covers(prefix, marked)))
}

function spell({ route }: Reach): string | undefined {
  try {
    return keyAtTop(route, MARKER_KEY)
  } catch {
    // A wrapper that encrypts keys cannot decode this one.
    return undefined
  }
}
