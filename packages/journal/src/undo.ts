import type { Entry } from '#core'
import { entryOf } from '#kit'
import type { Log } from './log.js'
import { weightOf } from './messages.js'

/** A share of a rollback. Applied one after another, the steps restore the old values. */
export interface UndoStep {
  values: Map<string, Entry | undefined>
  /** The watermarks of the commits that it reaches. */
  commits: number[]
  /** The position that it has come down to. */
  position: number
  last: boolean
}

/**
 * The steps that undo the writes after position `backTo`, up to position `from`, apart from those that are undone
 * already. There is always a last step.
 */
export async function* undoSteps(
  log: Log,
  { from, backTo }: { from: number; backTo: number },
  maxBytes: number,
  wants: (key: string) => boolean = () => true,
): AsyncGenerator<UndoStep, void> {
  let step: UndoStep = { values: new Map(), commits: [], position: from, last: false }
  let bytes = 0
  function* makeRoom(weight: number, position: number): Generator<UndoStep, void> {
    if (bytes > 0 && bytes + weight > maxBytes) {
      yield step
      step = { values: new Map(), commits: [], position, last: false }
      bytes = 0
    }
    step.position = position
    bytes += weight
  }

  for await (const record of log.standing(backTo, from)) {
    const { kind, position, watermark } = record.header
    for await (const changes of log.parts(record)) {
      for (const { key, old, oldExpiresAt } of changes) {
        if (!wants(key)) continue
        const value = await log.value(old)
        for (const full of makeRoom(weightOf(key, value), position)) yield full
        // Records come newest first, so the oldest value is the one that stays.
        step.values.set(key, value && entryOf(key, value, oldExpiresAt))
      }
    }
    if (kind !== 'commit') continue
    for (const full of makeRoom(weightOf('', undefined), position)) yield full
    step.commits.push(watermark)
  }
  yield { ...step, position: backTo, last: true }
}
