import { type CallOptions, type Datastore, type Entry, FinalityError, type Operation } from '#core'
import { putOf } from '#kit'
import type { Ledger } from './ledger.js'
import { Log } from './log.js'
import { MARK_PREFIX, numberedKey } from './record-keys.js'
import { encodeRecord } from './records.js'
import { type State, damaged } from './state.js'
import { type UndoStep, undoSteps } from './undo.js'

/** Options of `rollbackTo`. Once a rollback has begun to write, an abort only stops the waiting for it. */
export interface RollbackOptions extends CallOptions {
  /** Called after each batch, with the number of records gone through. */
  onProgress?: ((progress: { done: number; total: number }) => void) | undefined
  /** The rollback is on stable storage before the promise resolves. */
  sync?: boolean | undefined
}

type Plan = NonNullable<State['rollback']>

const STEP_BYTES = 4 * 1024 * 1024

/** Undoes the writes above a watermark. The caller has the turn, and keeps readers away. */
export async function rollBack(ledger: Ledger, watermark: number, options: RollbackOptions): Promise<void> {
  const state = ledger.wholeState()
  if (watermark < state.finalized) {
    throw new FinalityError(
      `Cannot roll back to ${watermark}: all up to ${state.finalized} is final. Nothing was changed.`,
    )
  }
  if (watermark >= state.head.watermark) return
  const log = new Log(ledger.child, options)
  const backTo = await log.endOf(watermark, state)
  const reached = (await log.header(backTo, state)).watermark
  if (reached > watermark) throw damaged(numberedKey(MARK_PREFIX, reached), 'is missing')
  options.signal?.throwIfAborted()
  await carryOut(ledger, { watermark, backTo }, { ...options, signal: undefined })
}

/** Goes through an unfinished rollback again from its start, which ends the same wherever it was cut. */
export async function finishRollback(ledger: Ledger, options: CallOptions): Promise<void> {
  const { rollback } = ledger.state
  if (rollback) await carryOut(ledger, rollback, options)
}

async function carryOut(ledger: Ledger, plan: Plan, { onProgress, sync, ...given }: RollbackOptions): Promise<void> {
  const options = { ...given, replays: true }
  const log = new Log(ledger.child, options)
  const { state } = ledger
  const { watermark, backTo } = plan
  const from = state.head.position
  const draft = { ...ledger.nextHeader('rewind', await log.header(backTo, state)), backTo }
  const { header, puts } = encodeRecord(draft, [], [], ledger.child.traits.maxValueBytes)
  const untold = { watermark: Math.min(watermark, state.untold?.watermark ?? watermark), position: header.position }
  const finished: State = { ...state, head: header, rollback: undefined, untold }

  try {
    for await (const step of undoSteps(log, { from, backTo }, STEP_BYTES)) {
      // A rollback of one step is one atomic batch, and never leaves a plan behind.
      if (step.last) await ledger.save(finished, operationsOf(ledger.child, step).concat(puts), { ...options, sync })
      else await ledger.save({ ...state, rollback: plan }, operationsOf(ledger.child, step), options)
      onProgress?.({ done: from - step.position, total: from - backTo })
    }
  } catch (error) {
    ledger.torn = true
    throw error
  }
}

/**
 * The batch for one step. A restore may have brought old values with deadlines to a stack that cannot expire keys, and
 * those deadlines are then ignored.
 */
function operationsOf(child: Datastore, { values, commits }: UndoStep): Operation[] {
  const put = (old: Entry): Operation => putOf(child, old, true)
  return [
    ...Array.from(values, ([key, old]): Operation => (old ? put(old) : { type: 'delete', key })),
    ...commits.map((watermark): Operation => ({ type: 'delete', key: numberedKey(MARK_PREFIX, watermark) })),
  ]
}
