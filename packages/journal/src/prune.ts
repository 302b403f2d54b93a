import { type CallOptions, CursorError, type Datastore, type JobOptions, type JobResult } from '#core'
import { type Bounds, boundsOfPrefix, repositoryMarksOf } from '#kit'
import type { Ledger } from './ledger.js'
import { Log } from './log.js'
import { EXTRA_PREFIX, LOG_PREFIX, MARK_PREFIX, numberedKey } from './record-keys.js'
import { type Header, NONE, type State } from './state.js'
import { resolveToken } from './tokens.js'

/** How much final history is kept: for any stream, and for a backup repository that has yet to get it. */
export interface Keep {
  keepBytes: number
  maxBacklogBytes: number
}

/** Raises the floor, then deletes what lies beneath it. What a crash leaves there goes the next time. */
export async function prune(ledger: Ledger, keep: Keep, options: JobOptions): Promise<JobResult> {
  const notes: string[] = []
  const shipped = (await repositoryMarksOf(ledger.child, options)).flatMap((mark) => mark.shipped ?? [])
  const floor = await ledger.turn(options, async () => {
    if (ledger.state.restoring) return ledger.state.floor
    const state = await ledger.refresh(options)
    const log = new Log(ledger.child, options)
    let allowed = await lastToPrune(log, state, keep.keepBytes)
    for (const token of shipped) {
      const at = await resolveToken(token, state, log).catch(unlessGone)
      if (!at || at.position >= allowed) continue
      if (state.head.bytes - at.bytes > keep.maxBacklogBytes) {
        notes.push(
          'A backup repository is more than maxBacklogBytes behind, so the journal no longer keeps history for it.',
        )
        continue
      }
      notes.push(`Kept ${allowed - at.position} records that a backup repository has yet to get.`)
      allowed = at.position
    }
    const unread = [...ledger.readers].reduce((least, { position }) => Math.min(least, position), allowed)
    if (unread < allowed) notes.push(`Kept ${allowed - unread} records that an open stream has yet to read.`)
    const next = await standingAtOrBefore(log, state, unread)
    if (next.position === state.floor.position) return next
    const what = `${next.position - state.floor.position} records (${next.bytes - state.floor.bytes} bytes) of history`
    notes.push(`${options.dryRun ? 'Would prune' : 'Pruned'} ${what}.`)
    if (!options.dryRun) await ledger.save({ ...state, floor: next }, [], options)
    return next
  })
  if (options.dryRun) return { notes }

  let done = 0
  const spans = [
    [LOG_PREFIX, floor.position + 1],
    [EXTRA_PREFIX, floor.position + 1],
    [MARK_PREFIX, Math.max(floor.watermark, 0)],
  ] as const
  for (const [prefix, firstKept] of spans) {
    const bounds = { ...boundsOfPrefix(prefix), lt: numberedKey(prefix, firstKept) }
    await deleteRange(ledger.child, bounds, options, (count) => options.onProgress?.({ done: (done += count) }))
  }
  // The space comes back in the gc of the back end, which counts it.
  return { notes }
}

function unlessGone(error: unknown): undefined {
  if (error instanceof CursorError) return undefined
  throw error
}

export async function deleteRange(
  store: Datastore,
  bounds: Bounds,
  options: CallOptions,
  onDeleted?: (count: number) => void,
): Promise<void> {
  for await (const chunk of store.scan({ ...bounds, keysOnly: true, ordered: false }, options)) {
    await store.batch(
      chunk.map(({ key }) => ({ type: 'delete', key })),
      options,
    )
    onDeleted?.(chunk.length)
  }
}

/** The last position that has at least `keepBytes` of final history after it, or the floor. */
async function lastToPrune(log: Log, state: State, keepBytes: number): Promise<number> {
  const endOfFinal = await log.header(await log.endOf(state.finalized, state), state)
  let low = state.floor.position
  let high = endOfFinal.position
  while (low < high) {
    const middle = low + Math.ceil((high - low) / 2)
    if (endOfFinal.bytes - (await log.header(middle, state)).bytes >= keepBytes) low = middle
    else high = middle - 1
  }
  return low
}

/** A floor among records that were undone would leave a rewind without the old values that it has to send. */
async function standingAtOrBefore(log: Log, state: State, start: number): Promise<Header> {
  for (let position = start; position > state.floor.position;) {
    const header = await log.header(position, state)
    if (header.watermark === NONE || (await log.mark(header.watermark))?.position === header.commit) return header
    position = header.commit - 1
  }
  return state.floor
}
