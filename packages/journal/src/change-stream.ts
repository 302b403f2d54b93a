import pDefer, { type DeferredPromise } from 'p-defer'
import { type CallOptions, CorruptError, CursorError, type Datastore, IOError, UnsupportedError, snapshot } from '#core'
import {
  abortable,
  boundsOfPrefix,
  checkOptions,
  checkSelection,
  checkType,
  isUnder,
  normalizePrefix,
  onAbort,
  onDrop,
  stackOf,
} from '#kit'
import type { Ledger, Reader } from './ledger.js'
import { list } from './listing.js'
import { Log } from './log.js'
import {
  type Change,
  ChangeBuffer,
  type ChangesOptions,
  type Cursor,
  MESSAGE_BYTES,
  type Message,
  changeOf,
} from './messages.js'
import { type LogRecord, detach } from './records.js'
import { type Header, NONE, type State } from './state.js'
import { cursorOf, resolveToken } from './tokens.js'
import { undoSteps } from './undo.js'

/** How much of the log, and how long, a stream goes through between checkpoints, whether or not it has data to send. */
const CHECKPOINT_BYTES = 1024 * 1024
const CHECKPOINT_MS = 1000
/** How often a live stream looks for the changes of a writer in another process. */
const POLL_MS = 250

type Messages = AsyncGenerator<Message, void>

/** The messages of one call of `changes`. */
export async function* streamChanges(ledger: Ledger, options: ChangesOptions): Messages {
  checkOptions(options)
  checkSelection('changes', options, ['from', 'prefix', 'live', 'deadlines'])
  const { from = 'start', prefix = '/', live = false, deadlines = true, ...callOptions } = options
  checkType('from', from, 'string')
  checkType('prefix', prefix, 'string')
  checkType('live', live, 'boolean')
  checkType('deadlines', deadlines, 'boolean')
  if (!deadlines && stackOf(ledger.child).expires) {
    throw new UnsupportedError(
      "The journal's keys can expire, and this reader would keep them for ever. Give a replica an ExpiringDatastore, or " +
        'pass ignoreDeadlines (--ignore-deadlines). Over HTTP, read with version 2 of the protocol.',
    )
  }
  const stream = new ChangeStream(ledger, normalizePrefix(prefix), callOptions)
  const { signal } = stream
  const abandon = (reason?: unknown): void => void stream.end(reason).catch(() => {})
  const stopListening = onAbort(options.signal, abandon)
  const stopWatching = onDrop(() => {
    stopListening()
    abandon()
  })
  try {
    await abortable(
      ledger.turn(options, () => stream.join(from)),
      signal,
    )
    for await (const message of stream.messages(live)) {
      signal.throwIfAborted()
      yield message
      signal.throwIfAborted()
    }
  } catch (error) {
    if (error instanceof CorruptError && ledger.mayLag && !signal.aborted) await stream.checkNotPruned()
    // A read that an abort cut short may throw its own error. The caller gets the abort's reason instead.
    throw signal.aborted ? signal.reason : error
  } finally {
    stopWatching()
    stopListening()
    await stream.end(undefined)
  }
}

/** Reads at the pace of its consumer, from the log alone, so a slow one costs no memory and holds no lock. */
class ChangeStream implements Reader {
  readonly #ledger: Ledger
  readonly #prefix: string
  readonly #controller = new AbortController()
  readonly #options: CallOptions
  readonly #log: Log
  readonly #buffer = new ChangeBuffer()
  /** The state at which the stream joined. */
  #joined: State
  /** The last record that was read. */
  #at: Header
  /** The snapshot to list. */
  #view: Datastore | undefined
  #resumed = false
  #count = 0
  #woken: DeferredPromise<void> | undefined
  /** The last checkpoint, or where the stream resumed. */
  #told: { at: Header; finalized: number | undefined; time: number }

  constructor(ledger: Ledger, prefix: string, options: CallOptions) {
    this.#ledger = ledger
    this.#prefix = prefix
    this.#options = { ...options, signal: this.signal }
    this.#log = new Log(ledger.child, this.#options)
    this.#joined = ledger.state
    this.#at = ledger.state.head
    this.#told = { at: this.#at, finalized: undefined, time: 0 }
  }

  get signal(): AbortSignal {
    return this.#controller.signal
  }

  get position(): number {
    return this.#at.position
  }

  /** Runs in the ledger's turn, so that no write, rollback or pruning comes between its steps. */
  async join(from: string): Promise<void> {
    const ledger = this.#ledger
    if (from === 'start') this.#view = await snapshot(ledger.child, this.#options)
    // An abort during the snapshot found nothing to close yet.
    if (this.signal.aborted) return this.end(undefined)
    const state = (this.#joined = await ledger.refresh(this.#options, this.#view))
    this.#resumed = from !== 'start' && from !== 'now'
    this.#at = this.#resumed ? await resolveToken(from, state, this.#log) : state.head
    this.#told = { at: this.#at, finalized: undefined, time: performance.now() }
    if (!this.signal.aborted) ledger.readers.add(this)
  }

  wake(): void {
    this.#woken?.resolve()
  }

  async end(reason: unknown): Promise<void> {
    this.#controller.abort(reason)
    this.#ledger.readers.delete(this)
    await this.#view?.close()
  }

  async *messages(live: boolean): Messages {
    if (this.#view) yield* this.#listing(this.#view)
    if (!this.#resumed) yield* this.#checkpoint(this.#joined.finalized)
    for (let state = this.#joined; ; state = this.#ledger.state) {
      for await (const record of this.#log.forward(this.position, state.head.position)) {
        if (!this.#takeAtOnce(record)) yield* this.#send(record)
      }
      if (this.#told.at !== this.#at || this.#told.finalized !== state.finalized) {
        yield* this.#checkpoint(state.finalized)
      }
      if (!live) return
      if (this.#ledger.state === state) await this.#wait()
    }
  }

  /** The `gc` of a writer in another process does not know of this stream. */
  async checkNotPruned(): Promise<void> {
    await this.#lookForWriter()
    if (this.#ledger.state.floor.position <= this.position) return
    throw new CursorError(
      'The gc of the process that writes the journal has pruned what this stream had yet to read. Read from "start".',
    )
  }

  async #wait(): Promise<void> {
    const { promise, resolve } = (this.#woken = pDefer<void>())
    const timer = this.#ledger.mayLag ? setTimeout(resolve, POLL_MS) : undefined
    await abortable(promise, this.signal).finally(() => clearTimeout(timer))
    if (this.#ledger.mayLag) await this.#lookForWriter()
  }

  async #lookForWriter(): Promise<void> {
    try {
      await this.#ledger.turn(this.#options, () => this.#ledger.refresh(this.#options))
    } catch (error) {
      // A transient error may mean that the writer is in a rollback. The next poll tries again.
      if (!(error instanceof IOError && error.transient)) throw error
    }
  }

  async *#listing(view: Datastore): Messages {
    for await (const changes of list(view, this.#joined, boundsOfPrefix(this.#prefix), this.#options)) {
      yield { count: this.#count++, kind: 'data', changes, nextCheckpoint: this.#cursor(this.#at) }
    }
    await view.close()
  }

  /** Most records are one plain write or a few, which go into the buffer without a promise for each. */
  #takeAtOnce({ header, changes }: LogRecord): boolean {
    if (header.kind !== 'write' || header.parts > 0 || this.#isCheckpointDue(header)) return false
    const taken: Change[] = []
    for (const { key, value, expiresAt } of changes) {
      if (typeof value === 'string') return false
      if (isUnder(key, this.#prefix)) taken.push(changeOf(key, detach(value), header.watermark, expiresAt, header.time))
    }
    if (!this.#buffer.addAll(taken)) return false
    this.#at = header
    return true
  }

  async *#send(record: LogRecord): Messages {
    const { header } = record
    // Send the finalized watermark as of this record, not the current one. A rewind that this stream has yet to reach
    // may go below the current one.
    if (this.#isCheckpointDue(header)) yield* this.#checkpoint(header.finalized)
    yield* header.backTo === undefined ? this.#data(record) : this.#rewind(header, header.backTo)
    this.#at = header
  }

  #isCheckpointDue(next: Header): boolean {
    const at = this.#at
    const told = this.#told
    if (told.at === at) return false
    return (
      next.kind !== 'write' ||
      at.kind === 'rewind' ||
      at.parts > 0 ||
      at.bytes - told.at.bytes >= CHECKPOINT_BYTES ||
      performance.now() - told.time >= CHECKPOINT_MS
    )
  }

  async *#data(record: LogRecord): Messages {
    const { watermark, parts, time } = record.header
    for await (const changes of this.#log.parts(record)) {
      for (const { key, value, expiresAt } of changes) {
        if (!isUnder(key, this.#prefix)) continue
        const full = this.#buffer.add(changeOf(key, await this.#log.value(value), watermark, expiresAt, time))
        if (!full) continue
        // Every stream has a checkpoint after a record of several parts, so `nextCheckpoint` holds even after a
        // reconnection.
        const sure = parts > 0 ? { nextCheckpoint: this.#cursor(record.header) } : {}
        yield { count: this.#count++, kind: 'data', changes: full, ...sure }
      }
    }
  }

  async *#rewind({ position, time }: Header, backTo: number): Messages {
    const from = position - 1
    const target = await this.#log.header(backTo, this.#ledger.state)
    const { watermark } = target
    const wants = (key: string): boolean => isUnder(key, this.#prefix)
    let sent = false
    for await (const { values, last } of undoSteps(this.#log, { from, backTo }, MESSAGE_BYTES, wants)) {
      if (values.size === 0 && (sent || !last)) continue
      const changes = Array.from(values, ([key, old]) => changeOf(key, old?.value, watermark, old?.expiresAt, time))
      yield { count: this.#count++, kind: 'rewind', backTo: this.#cursor(target), changes }
      sent = true
    }
  }

  *#checkpoint(finalized: number): Generator<Message, void> {
    const at = this.#at
    const changes = this.#buffer.take()
    if (changes) yield { count: this.#count++, kind: 'data', changes, nextCheckpoint: this.#cursor(at) }
    this.#told = { at, finalized, time: performance.now() }
    const cursor = this.#cursor(at)
    yield { count: this.#count++, kind: 'checkpoint', cursor, finalized: finalized === NONE ? undefined : finalized }
  }

  #cursor(header: Header): Cursor {
    return cursorOf(this.#joined.history, header)
  }
}
