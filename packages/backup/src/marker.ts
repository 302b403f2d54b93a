import { type CallOptions, type Datastore, LimitError } from '#core'
import { MARKER_KEY, type Reach, RestoreGuard, covers, isBackEnd, keyAtTop, memberOf, reachesOf } from '#core/internal'

/** The marks that say, in each back end that a restore writes to, that it has not finished. */
export class Marker {
  /** A marker's key as the top of the stack spells it, where it shows. It is not data. */
  readonly keys: ReadonlySet<string>
  /** The prefixes that the restore replaces in each back end. */
  readonly #places = new Map<RestoreGuard, Set<string>>()
  readonly #count: number

  constructor(store: Datastore) {
    const reaches = reachesOf(memberOf(store)).filter((reach) => isBackEnd(reach) && !reach.readOnly)
    for (const { member, inner, route } of reaches) {
      if (member.store.traits.maxKeyBytes < MARKER_KEY.length) {
        throw new LimitError(`${route.path} cannot hold the key of a restore's marker, of ${MARKER_KEY.length} bytes.`)
      }
      const guard = RestoreGuard.of(member)
      this.#places.set(guard, (this.#places.get(guard) ?? new Set<string>()).add(inner))
    }
    this.#count = [...this.#places.values()].reduce((sum, prefixes) => sum + prefixes.size, 0)
    this.keys = new Set(reaches.flatMap((reach) => spell(reach) ?? []))
  }

  /** Lets calls through to back ends that are marked, for as long as `work` runs. The caller holds all traffic. */
  async lifted<T>(work: () => Promise<T>): Promise<T> {
    for (const guard of this.#places.keys()) guard.lifted = true
    try {
      return await work()
    } finally {
      for (const guard of this.#places.keys()) guard.lifted = false
    }
  }

  /**
   * Whether an earlier restore into this same stack left a mark. One is enough, since it may have died while setting or
   * removing them. A restore into one store of the stack is told apart by its count of places.
   */
  async isSet(options: CallOptions): Promise<boolean> {
    let found = false
    for (const [guard, prefixes] of this.#places) {
      await guard.load(options)
      guard.checkVersion()
      found ||= guard.marks.some(([prefix, count]) => prefixes.has(prefix) && count === this.#count)
    }
    return found
  }

  async set(options: CallOptions): Promise<void> {
    for (const [guard, prefixes] of this.#places) {
      const own = Array.from(prefixes, (prefix) => [prefix, this.#count] as const)
      await guard.save([...othersMarks(guard, prefixes), ...own], options)
    }
  }

  async remove(options: CallOptions): Promise<void> {
    for (const [guard, prefixes] of this.#places) await guard.save(othersMarks(guard, prefixes), options)
  }
}

/** The marks of restores into parts of the back end that this one does not replace. */
function othersMarks(guard: RestoreGuard, prefixes: ReadonlySet<string>): RestoreGuard['marks'] {
  return guard.marks.filter(([marked]) => ![...prefixes].some((prefix) => covers(prefix, marked)))
}

function spell({ route }: Reach): string | undefined {
  try {
    return keyAtTop(route, MARKER_KEY)
  } catch {
    // A wrapper that encrypts keys cannot decode this one.
    return undefined
  }
}
