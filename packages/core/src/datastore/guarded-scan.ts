import { abortable } from '../async/abort.js'
import { breathe } from '../async/pace.js'
import { ignore } from '../async/promises.js'
import type { Member } from '../stack/member.js'
import { checkOptions, checkRange } from './arguments.js'
import type { Calls } from './calls.js'
import type { Entry, Range, ReadOptions } from './datastore.js'

/**
 * A scan in which each chunk is one call at the store's gate. Between chunks it holds nothing, so one that is left
 * open blocks neither a job nor `close`. It also keeps to the range's limit, which the source may ignore.
 */
export async function* guardedScan(
  member: Member,
  source: Pick<Calls, 'scan'>,
  range: Range,
  options: ReadOptions | undefined,
): AsyncGenerator<Entry[], void> {
  checkRange(range)
  checkOptions(options)
  const { gate, lifecycle } = member
  let chunks: AsyncIterator<Entry[]> | undefined
  const end = (): unknown => chunks?.return?.()

  const next = (): Promise<IteratorResult<Entry[]>> => {
    if (!chunks) {
      chunks = source.scan(range, options)[Symbol.asyncIterator]()
      lifecycle?.closers.add(end)
    } else if (lifecycle && !lifecycle.closers.has(end)) {
      // The store was closed and opened again. The ended source would now say "done".
      throw lifecycle.closedError()
    }
    return chunks.next()
  }

  let wanted = range.limit ?? Infinity
  let pulling: Promise<IteratorResult<Entry[]>> | undefined
  try {
    for (;;) {
      pulling = gate.clear ? gate.count(next) : gate.admit(options, () => gate.count(next))
      const step = await abortable(pulling, options?.signal)
      pulling = undefined
      const turn = breathe()
      if (turn) await turn
      options?.signal?.throwIfAborted()
      if (step.done) return
      const chunk = step.value.length > wanted ? step.value.slice(0, wanted) : step.value
      wanted -= chunk.length
      if (chunk.length > 0) yield chunk
      if (wanted === 0) return
      options?.signal?.throwIfAborted()
    }
  } finally {
    if (lifecycle?.closers.delete(end) ?? true) {
      // An abort does not wait for a chunk that is slow to come. Jobs and `close` do.
      const abandoned = options?.signal?.aborted ? pulling : undefined
      if (abandoned) gate.count(() => abandoned.then(end, end)).catch(ignore)
      else await gate.count(end)
    }
  }
}
