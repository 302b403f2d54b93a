import { type CallOptions, CorruptError, type Finding, type JobOptions, type JobResult, type Operation } from '#core'
import { type Slice, boundsOfPrefix, quote } from '#kit'
import type { Ledger } from './ledger.js'
import { Log } from './log.js'
import { deleteRange } from './prune.js'
import { DAMAGED_HEAD_KEY, HEAD_KEY, LOG_PREFIX, MARK_PREFIX, numberOf, numberedKey } from './record-keys.js'
import { type Mark, putMark } from './records.js'
import { type Header, NONE, type State, damaged, newState, randomId } from './state.js'

/**
 * Looks for records that disagree with the head. It stops at the first: history is of use only while it is whole.
 *
 * @param slice - Of a scrub, which also reads every record and all that belongs to it.
 */
export async function inspect(ledger: Ledger, slice: Slice | undefined, options: JobOptions): Promise<JobResult> {
  const log = new Log(ledger.child, options)
  let { state } = ledger
  try {
    await ledger.turn(options, async () => checkHead((state = await ledger.refresh(options)), log))
    await (slice ? readRecords(ledger, log, state, slice, options) : countRecords(ledger, state, options))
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

function isMarked({ commit, id }: Header, mark: Mark | undefined): boolean {
  return mark?.position === commit && mark.id === id
}

async function checkMark(log: Log, header: Header): Promise<void> {
  const { watermark } = header
  const mark = await log.mark(watermark)
  if (isMarked(header, mark)) return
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

/** Where a scrub stands, which is its slice's position as JSON. */
interface Reading {
  history: string
  /** The last record that was read, and the last that will be. */
  after: number
  end: number
  /** The first commit that lacks its mark. That is damage, unless a later rewind turns out to have undone it. */
  unmarked?: number | undefined
}

async function readRecords(ledger: Ledger, log: Log, state: State, slice: Slice, options: JobOptions): Promise<void> {
  const { history, floor, head } = state
  const earlier = slice.from === undefined ? undefined : (JSON.parse(slice.from) as Reading)
  const at: Reading = earlier?.history === history ? earlier : { history, after: floor.position, end: head.position }
  if ((at.unmarked ?? Infinity) <= floor.position) at.unmarked = undefined
  // A power cut may have taken the end of the log since.
  const end = Math.min(at.end, head.position)
  const undoes = ({ backTo = Infinity }: Header): boolean => backTo < (at.unmarked ?? 0)

  let previous: Header | undefined
  for await (const record of log.forward(Math.max(at.after, floor.position), end)) {
    const { header } = record
    for await (const changes of log.parts(record)) {
      for (const { value, old } of changes) {
        for (const stored of [value, old]) if (typeof stored === 'string') await log.value(stored)
      }
    }
    if (undoes(header)) at.unmarked = undefined
    if (header.kind === 'commit' && !isMarked(header, await log.mark(header.watermark))) at.unmarked ??= header.position
    options.onProgress?.({ done: header.position - floor.position, total: end - floor.position })
    if (!slice.isPaced) continue
    const bytes = header.bytes - (previous ?? (await log.header(header.position - 1, state))).bytes
    previous = header
    if (await slice.step(bytes, JSON.stringify({ ...at, after: header.position }))) return
  }

  const { unmarked } = at
  if (unmarked === undefined) return
  await ledger.turn(options, async () => {
    for await (const { header } of log.forward(end, (await ledger.refresh(options)).head.position)) {
      if (undoes(header)) return
    }
    await checkMark(log, (await log.record(unmarked)).header)
  })
}

function sameRecord(a: Header, b: Header): boolean {
  return a.position === b.position && a.epoch === b.epoch && a.watermark === b.watermark && a.bytes === b.bytes
}
