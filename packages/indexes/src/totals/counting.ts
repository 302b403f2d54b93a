import { type Index, encodeEntry, listIn } from '../format.js'
import { groupsOf } from '../paths.js'
import type { Draft } from '../upkeep/draft.js'
import { groupRoot, meaningOf, shareIn, sharesOf, tallyIn } from './keys.js'
import { Tally } from './tally.js'

/** A record as it is to be counted. */
export interface Counted {
  key: string
  /** Empty if the record was deleted. */
  paths: readonly string[]
  tally: Tally
  expiresAt: number
}

/**
 * Changes records' shares in one draft, and the sums by the same amount. It works from the stored shares, never from a
 * record's old value, so counting a record twice changes nothing.
 */
export class Counting {
  /** The indexes in which a value could not be read, so that their sums may now be off. */
  readonly doubts = new Set<Index>()
  readonly #draft: Draft
  /** By the keys of the slots. */
  readonly #changes = new Map<string, { index: Index; tally: Tally }>()

  constructor(draft: Draft) {
    this.#draft = draft
  }

  /** Every key at which a record with these paths may have a share. They must be loaded before `count`. */
  placesOf(index: Index, key: string, paths: readonly string[]): string[] {
    const permanent = paths.flatMap((path) => [...sharesOf(index, key, [path], false).keys()])
    return this.#draft.expires ? [...permanent, ...sharesOf(index, key, paths, true).keys()] : permanent
  }

  /**
   * Makes the keys in `places` hold exactly the record's shares. Returns true if they held anything else.
   *
   * @param renews - Also rewrites the shares that are right, with the record's deadline and a new stamp.
   */
  count(index: Index, { key, paths, tally, expiresAt }: Counted, places: Iterable<string>, renews: boolean): boolean {
    const wanted = sharesOf(index, key, paths, expiresAt < Infinity)
    let differs = false
    for (const place of places) {
      const head = wanted.get(place)
      const share = head && [...head, ...tally.spell()]
      const stored = this.#draft.read(place)
      const isSame = JSON.stringify(share) === JSON.stringify(stored && (listIn(stored) ?? null))
      if (!isSame || this.#draft.damage.has(place)) differs = true
      else if (!share || !renews) continue
      this.replace(index, place, share, expiresAt)
    }
    return differs
  }

  /** Writes or deletes the share at `place`, which must be loaded, and notes the change for `settle`. */
  replace(index: Index, place: string, share: string[] | undefined, expiresAt = Infinity): void {
    const draft = this.#draft
    if (share) draft.put(place, encodeEntry(share, draft.expires), expiresAt)
    else draft.operations.push({ type: 'delete', key: place })
    const meaning = meaningOf(index, place)
    if (meaning?.kind !== 'share') return
    const stored = draft.read(place)
    const [before, after] = [shareIn(stored && listIn(stored)), shareIn(share)]
    if (!before && (stored ?? draft.damage.has(place))) this.doubts.add(index)
    groupsOf(meaning.path).forEach((group, depth) => {
      const slot = `${groupRoot(index, group)}/${draft.slot}`
      let tally = this.#changes.get(slot)?.tally ?? Tally.NONE
      if (before && before.depth <= depth) tally = tally.plus(before.tally, -1n)
      if (after && after.depth <= depth) tally = tally.plus(after.tally)
      this.#changes.set(slot, { index, tally })
    })
  }

  /** Adds the changes so far to the slots. */
  async settle(): Promise<void> {
    const draft = this.#draft
    const changes = [...this.#changes].filter(([, { tally }]) => !tally.isZero)
    this.#changes.clear()
    await draft.load(changes.map(([slot]) => slot))
    for (const [slot, { index, tally }] of changes) {
      const stored = draft.read(slot)
      const before = stored && tallyIn(stored)
      if (!before && (stored ?? draft.damage.has(slot))) this.doubts.add(index)
      setSlot(draft, slot, tally.plus(before ?? Tally.NONE))
    }
  }
}

export function setSlot(draft: Draft, slot: string, tally: Tally): void {
  if (tally.isZero) draft.operations.push({ type: 'delete', key: slot })
  else draft.put(slot, encodeEntry(tally.spell(), false), Infinity)
}
