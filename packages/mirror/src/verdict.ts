import { sameValue } from '#kit'
import { type Copy, copiesIn } from './copy.js'
import type { Reading, Side } from './side.js'

/** What is known of the sides besides what they gave. */
export interface Evidence {
  suspects(side: Side, key: string): boolean
  /** Guess a value where none is certain. */
  salvage: boolean
}

/** What a key should hold, or why there is no telling. */
type Verdict =
  | { kind: 'known' | 'guessed'; copy: Copy }
  /** Good enough to replace an error with, and for nothing else. */
  | { kind: 'likely'; copy: Copy }
  | { kind: 'lost' | 'disputed'; copy?: undefined }

/** Decides a key's value from what each side gave for it. */
export function judge(key: string, readings: ReadonlyMap<Side, Reading>, evidence: Evidence): Verdict {
  const isWitness = (side: Side): boolean => side.state === 'current' && side.trusts(key)
  const isSound = (side: Side): boolean => isWitness(side) && !evidence.suspects(side, key)
  const all = copiesIn(key, readings)
  const witnesses = all.filter(({ from }) => isWitness(from))
  const sound = witnesses.filter(({ from }) => isSound(from))

  // A sound side does not make up a key, so one that holds it, even damaged, outweighs those that lack it. The
  // opposite, a delete that one side missed, would have left that side stale.
  const present = sound.filter(({ value }) => value)
  const heldDamaged = [...readings].some(([side, { error }]) => error && isSound(side))
  const known = present.length > 0 ? commonest(present) : heldDamaged ? undefined : sound[0]
  if (known) return { kind: 'known', copy: known }

  if (evidence.salvage) {
    const guess = [...present, ...witnesses, ...all.filter(({ from }) => from.state === 'current'), ...all].find(
      ({ value }) => value,
    )
    if (guess) return { kind: 'guessed', copy: guess }
    if (!heldDamaged && all[0]) return { kind: 'guessed', copy: all[0] }
  }
  const [first] = witnesses
  if (present.length > 0 || witnesses.some(({ value }) => !sameValue(value, first?.value))) return { kind: 'disputed' }
  return first?.value ? { kind: 'likely', copy: first } : { kind: 'lost' }
}

/** The value that more than half of them have. */
function commonest(copies: readonly Copy[]): Copy | undefined {
  return copies.find(({ value }) => 2 * copies.filter((other) => sameValue(other.value, value)).length > copies.length)
}
