import type { Range } from '#core'
import { STEP_BYTES } from '#kit'
import { type Fault, type Verified, isFault, note } from './damage.js'

export type Bounds = Pick<Range, 'gte' | 'lt'>

/** One step of a scrub in slices. */
export interface Part {
  faults: Fault[]
  entries: number
  bytes: number
  /** The key after which to go on, unless this was the last part. */
  last?: string
}

/**
 * A part ends at a key that can be trusted. After more faults than are listed without one, the rest is given up.
 * @param canFind - Whether a search leads to this key. From one that damage hides, it could lead past the damage.
 */
export function takePart(steps: Iterable<Verified>, canFind: (key: string) => boolean = () => true): Part {
  const part: Part = { faults: [], entries: 0, bytes: 0 }
  for (const step of steps) {
    if (isFault(step)) {
      if (note(part.faults, step)) continue
      break
    }
    part.entries++
    part.bytes += step.bytes
    if (part.bytes >= STEP_BYTES && step.key !== undefined && canFind(step.key)) return { ...part, last: step.key }
  }
  return part
}
