import { type CallOptions, CorruptError, type Finding, type JobOptions, type JobResult, type Operation } from '#core'
import { boundsOfPrefix, quote } from '#kit'
import type { Ledger } from './ledger.js'
import { Log } from './log.js'
import { deleteRange } from './prune.js'
import { DAMAGED_HEAD_KEY, HEAD_KEY, LOG_PREFIX, MARK_PREFIX, numberOf, numberedKey } from './record-keys.js'
import { putMark } from './records.js'
import { type Header, NONE, type State, damaged, newState, randomId } from './state.js'

/**
 * Looks for records that disagree with the head. It stops at the first: history is of use only while it is whole.
 *
 * @param deep - Also read every record and all that belongs to it.
 */
export async function inspect(ledger: Ledger, deep: boolean, options: JobOptions): Promise<JobResult> {
  const log = new Log(ledger.child, options)
  let { state } = ledger
  const { rollbacks } = ledger
  try {
    await ledger.turn(options, async () => checkHead((state = await ledger.refresh(options)), log))
    await (deep ? readRecords(log, state, options) : countRecords(ledger, state, options))
    if (deep) await checkMarks(ledger, log, state, rollbacks, options)
    return {}
  } catch (error) {
    if (!(error instanceof CorruptError)) throw error
    const now = await ledger.turn(options, () => ledger.refresh(options)).catch(() => state)
    if (now !== state && now.writer !== ledger.epoch) {
      return { notes: ['Another process wrote to the journal meanwhile, so its records were not checked.'] }
    }
    if (!options.salvage || options.dryRun || ledger.state.restoring) {
      return { findings: [{ message: error.message, repaired: false }] }
    }
    return {
      findings: [await ledger.discardingTurn(options, () => giveUpHistory(ledger, error, ledger.state, options))],
    }
  }
}

/**
 * Begins a new history over the data as it is. The old records stay beneath its floor until the next `gc`.
 *
 * @param old - The state, if it could be read.
 */
export async function giveUpHistory(
  ledger: Ledger,
  damage: CorruptError,
  old: State | undefined,
  options: CallOptions,
): Promise<Finding> {
  const { child, epoch } = ledger
  const lastKey = await new Log(child, options).firstKey({ ...boundsOfPrefix(LOG_PREFIX), reverse: true })
  const last = Math.max(old?.head.position ?? 0, (lastKey && numberOf(LOG_PREFIX, lastKey)) || 0)
  const fresh = newState(old?.name ?? randomId(), epoch, last + 1)
  const { watermark, id } = old && !old.rollback ? old.head : fresh.head
  const origin: Header = { ...fresh.head, watermark, id }

  const operations: Operation[] = watermark === NONE ? [] : [putMark({ watermark, id, position: origin.position })]
  const head = await child.get(HEAD_KEY, options).catch(() => undefined)
  if (head) operations.push({ type: 'put', key: DAMAGED_HEAD_KEY, value: head })
  await deleteRange(child, boundsOfPrefix(MARK_PREFIX), options)
  await ledger.overwrite({ ...fresh, head: origin, floor: origin, finalized: watermark }, operations, options)
  return {
    message:
      `${damage.message.replace(/ Restore a backup.*/, '')} The history was given up: the journal is now at the final ` +
      `watermark ${watermark}, which the data may not match, and earlier tokens are refused.`,
    repaired: true,
  }
}

async function checkHead({ head, floor }: State, log: Log): Promise<void> {
  const afterHead = { ...boundsOfPrefix(LOG_PREFIX), gte: numberedKey(LOG_PREFIX, head.position + 1) }
  const stray = await log.firstKey(afterHead)
  if (stray !== undefined) throw damaged(stray, `lies beyond the head, which is record ${head.position}`)
  if (head.position > floor.position && !sameRecord((await log.record(head.position)).header, head)) {
    throw damaged(numberedKey(LOG_PREFIX, head.position), `is not the one that ${quote(HEAD_KEY)} describes`)
  }
  const above = await log.markAbove(head.watermark)
  if (above) throw damaged(numberedKey(MARK_PREFIX, above.watermark), `lies above the watermark ${head.watermark}`)
  if (head.watermark !== NONE) await checkMark(log, head)
}

async function checkMark(log: Log, { watermark, commit, id }: Header): Promise<void> {
  const mark = await log.mark(watermark)
  if (mark?.position === commit && mark.id === id) return
  throw damaged(numberedKey(MARK_PREFIX, watermark), mark ? 'does not name the commit in the log' : 'is missing')
}

async function countRecords(ledger: Ledger, { floor, head }: State, options: JobOptions): Promise<void> {
  let position = floor.position
  const gte = numberedKey(LOG_PREFIX, position + 1)
  const lt = numberedKey(LOG_PREFIX, head.position + 1)
  for await (const chunk of ledger.child.scan({ gte, lt, keysOnly: true }, options)) {
    for (const { key } of chunk) if (key === numberedKey(LOG_PREFIX, position + 1)) position++
    options.onProgress?.({ done: position - floor.position, total: head.position - floor.position })
  }
  if (position < head.position) throw damaged(numberedKey(LOG_PREFIX, position + 1), 'is missing')
}

async function readRecords(log: Log, { floor, head }: State, options: JobOptions): Promise<void> {
  for await (const record of log.forward(floor.position, head.position)) {
    for await (const changes of log.parts(record)) {
      for (const { value, old } of changes) {
        for (const stored of [value, old]) if (typeof stored === 'string') await log.value(stored)
      }
    }
    options.onProgress?.({ done: record.header.position - floor.position, total: head.position - floor.position })
  }
}

async function checkMarks(
  ledger: Ledger,
  log: Log,
  { floor, head }: State,
  rollbacks: number,
  options: CallOptions,
): Promise<void> {
  for await (const { header } of log.standing(floor.position, head.position)) {
    if (header.kind !== 'commit') continue
    await ledger.turn(options, async () => {
      // A rollback since the job began takes marks away, and rightly.
      if (ledger.rollbacks === rollbacks) await checkMark(log, header)
    })
  }
}

function sameRecord(a: Header, b: Header): boolean {
  return a.position === b.position && a.epoch === b.epoch && a.watermark === b.watermark && a.bytes === b.bytes
}
