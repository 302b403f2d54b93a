import { type CallOptions, type Datastore, compareKeys } from '#core'
import { type Bounds, RECORDS_PREFIX, around, contains } from '#kit'
import { Log } from './log.js'
import { type Change, ChangeBuffer, changeOf, weightOf } from './messages.js'
import { NONE, type State } from './state.js'

/** What the keys of one pass over the log may weigh. */
const PASS_BYTES = 32 * 1024 * 1024

/** The watermarks of the keys that are not final, from some key up to `lt`, or to the end. */
interface Watermarks {
  byKey: Map<string, number>
  lt: string | undefined
}

/**
 * Lists the data in a snapshot of a journal's child, whose state is `state`. The rows' watermarks come from the log,
 * since an index of them would double the cost of every commit.
 */
export async function* list(
  view: Datastore,
  state: State,
  bounds: Bounds,
  options: CallOptions,
  passBytes = PASS_BYTES,
): AsyncGenerator<Change[], void> {
  const log = new Log(view, options)
  const endOfFinal = await log.endOf(state.finalized, state)
  const buffer = new ChangeBuffer()
  let known: Watermarks | undefined
  for (const part of around(bounds, [RECORDS_PREFIX])) {
    for await (const chunk of view.scan(part, { ...options, withBlobs: true })) {
      for (const { key, value, expiresAt } of chunk) {
        if (!known || (known.lt !== undefined && compareKeys(key, known.lt) >= 0)) {
          known = await findWatermarks(log, endOfFinal, state.head.position, { ...bounds, gte: key }, passBytes)
        }
        const full = buffer.add(changeOf(key, value, known.byKey.get(key) ?? NONE, expiresAt))
        if (full) yield full
      }
    }
  }
  const rest = buffer.take()
  if (rest) yield rest
}

/** One pass over the records that are not final. If their keys are too many, it keeps to the first ones. */
async function findWatermarks(
  log: Log,
  after: number,
  head: number,
  given: Bounds,
  maxBytes: number,
): Promise<Watermarks> {
  const byKey = new Map<string, number>()
  const bounds = { ...given }
  let bytes = 0
  for await (const record of log.standing(after, head)) {
    for await (const changes of log.parts(record)) {
      for (const { key } of changes) {
        if (byKey.has(key) || !contains(bounds, key)) continue
        byKey.set(key, record.header.watermark)
        bytes += weightOf(key, undefined)
      }
      while (bytes > maxBytes && byKey.size > 1) {
        const later = [...byKey.keys()].sort(compareKeys).slice(byKey.size >> 1)
        bounds.lt = later[0]
        for (const key of later) {
          byKey.delete(key)
          bytes -= weightOf(key, undefined)
        }
      }
    }
  }
  return { byKey, lt: bounds.lt }
}
