import { abortable, onAbort } from '../async/abort.js'
import { onDrop } from '../async/dropped.js'
import { breathe } from '../async/pace.js'
import { ignore } from '../async/promises.js'
import { checkOptions, checkRange } from '../contract/arguments.js'
import type { Entry, Range, ReadOptions } from '../contract/datastore.js'
import type { Member, OpenState } from './stack/member.js'

type Step = IteratorResult<Entry[]>

/**
 * A scan in which each chunk is one call at the store's gate. Between chunks it holds no lock, so one that is left
 * open blocks neither a job nor `close`. Its source ends as soon as the signal aborts, or the caller's iterator is
 * collected. It also keeps to the range's limit, which the source may ignore.
 */
export async function* guardedScan(
  member: Member,
  start: () => AsyncIterable<Entry[]>,
  range: Range,
  options: ReadOptions | undefined,
): AsyncGenerator<Entry[], void> {
  checkRange(range)
  checkOptions(options)
  const signal = options?.signal
  const scan = new OpenScan(member, start, options)
  const stopWatching = onDrop(scan.abandon)
  let wanted = range.limit ?? Infinity
  try {
    for (;;) {
      const step = await abortable(scan.pull(), signal)
      scan.pulling = undefined
      const turn = breathe()
      if (turn) await turn
      signal?.throwIfAborted()
      if (step.done) return
      const chunk = step.value.length > wanted ? step.value.slice(0, wanted) : step.value
      wanted -= chunk.length
      if (chunk.length > 0) yield chunk
      if (wanted === 0) return
      signal?.throwIfAborted()
    }
  } finally {
    stopWatching()
    await scan.end()
  }
}

class OpenScan {
  /** The chunk that is on its way. */
  pulling: Promise<Step> | undefined
  readonly #member: Member
  readonly #options: ReadOptions | undefined
  #start: (() => AsyncIterable<Entry[]>) | undefined
  #chunks: AsyncIterator<Entry[]> | undefined
  #abandoned: Promise<unknown> | undefined
  #stopListening = ignore

  constructor(member: Member, start: () => AsyncIterable<Entry[]>, options: ReadOptions | undefined) {
    this.#member = member
    this.#options = options
    this.#start = start
  }

  pull(): Promise<Step> {
    const { gate } = this.#member
    const next = (): Promise<Step> => gate.count(() => this.#next())
    return (this.pulling = gate.clear ? next() : gate.admit(this.#options, next))
  }

  /** An abort does not wait for a chunk that is slow to come. Jobs and `close` do. */
  end(): Promise<unknown> | undefined {
    if (!this.#options?.signal?.aborted) return this.#member.gate.count(this.#close)
    this.abandon()
    return this.pulling ? undefined : this.#abandoned
  }

  /** Ends the scan when nobody is there to hear of a failure. */
  readonly abandon = (): void => {
    // The source itself may have aborted the signal, within a `pull` that has yet to return.
    const closed = (): unknown =>
      Promise.resolve()
        .then(() => this.pulling)
        .then(this.#close, this.#close)
    this.#abandoned ??= this.#member.gate.count(closed).catch(ignore)
  }

  #next(): Promise<Step> {
    const { lifecycle } = this.#member
    if (this.#start) {
      this.#chunks = this.#start()[Symbol.asyncIterator]()
      this.#start = undefined
      lifecycle?.closers.add(this.#close)
      this.#stopListening = onAbort(this.#options?.signal, this.abandon)
    }
    // A running scan loses its source only if the store was closed, so the store has been closed and reopened.
    if (!this.#chunks) throw (lifecycle as OpenState).closedError()
    return this.#chunks.next()
  }

  readonly #close = (): unknown => {
    const chunks = this.#chunks
    this.#chunks = undefined
    this.#member.lifecycle?.closers.delete(this.#close)
    this.#stopListening()
    return chunks?.return?.()
  }
}
