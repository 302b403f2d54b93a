import {
  type Awaitable,
  type BatchOptions,
  type CallOptions,
  CorruptError,
  type Datastore,
  type Finding,
  InvalidArgumentError,
  type JobOptions,
  type JobResult,
  type OpenOptions,
  type Operation,
  WrappingDatastore,
} from '#core'
import {
  type Slice,
  abortable,
  asWrite,
  checkCount,
  checkFields,
  checkObject,
  checkOptions,
  checkType,
  declare,
  drive,
  guardOwnWrites,
  keysOf,
  lifecycleOf,
  pause,
  sliceOf,
} from '#kit'
import { checkChild, checkId, checkWatermark } from './arguments.js'
import { streamChanges } from './change-stream.js'
import { claim } from './claim.js'
import { giveUpHistory, inspect } from './inspect.js'
import { JournalDriver } from './journal-driver.js'
import { Ledger } from './ledger.js'
import { Log } from './log.js'
import type { ChangesOptions, Cursor, Message } from './messages.js'
import { type Keep, prune } from './prune.js'
import { JournalRecords } from './record-keeper.js'
import { type RollbackOptions, finishRollback, rollBack } from './rollback.js'
import { NONE, type State } from './state.js'
import { cursorOf } from './tokens.js'
import { type BlockFacts, recordCommit } from './writer.js'

/** Options of `JournalDatastore`. */
export interface JournalOptions {
  /** Runs after a rollback, outside the lock. Until it has once succeeded, it runs again at each `open`. */
  onRollback?: ((watermark: number) => void | Promise<void>) | undefined
  /** How much final history `gc` keeps, for streams to resume from. Default: 64 MiB. */
  keepBytes?: number | undefined
  /** How far a backup repository that follows the store may fall behind, before `gc` prunes past it. Default: 1 GiB. */
  maxBacklogBytes?: number | undefined
}

const DEFAULT_KEEP_BYTES = 64 * 1024 * 1024
const DEFAULT_MAX_BACKLOG_BYTES = 1024 ** 3

/** For `BlockFollower`: opens the journal, and waits for the `onRollback` that was still owed. */
export const rollbackTold = Symbol('cairnstore.rollbackTold')
/** For `BlockFollower`: refuses a write that would pass by a wrapper above. */
export const checkOwnWrite = Symbol('cairnstore.checkOwnWrite')
/** For `BlockFollower`: reads the log while it holds still. */
export const readLog = Symbol('cairnstore.readLog')

/**
 * Records every write in the same atomic batch as the write itself, so that it can be streamed and undone.
 *
 * Each write carries a watermark, such as a block height. It starts at -1, `commit` raises it, and plain writes carry
 * the current one.
 */
export class JournalDatastore extends WrappingDatastore {
  readonly online: readonly string[] = ['check', 'scrub', 'gc']
  readonly dryRuns: readonly string[] = ['check', 'scrub', 'gc']

  readonly #ledger: Ledger
  readonly #onRollback: JournalOptions['onRollback']
  readonly #keep: Keep
  /** @internal */
  readonly [checkOwnWrite] = guardOwnWrites(this)
  #release: (() => void) | undefined
  /** The call of `onRollback` that the last opening began, until somebody has waited for it. */
  #telling: Promise<void> | undefined
  /** What `open` salvaged, for the next job to report. */
  readonly #salvaged: Finding[] = []

  /** @param child - A store with `atomicBatch`. It may hold data already. From now on, write to it only through this. */
  constructor(child: Datastore, options: JournalOptions = {}) {
    checkChild(child)
    checkObject('options', options)
    checkFields('JournalDatastore', options, ['onRollback', 'keepBytes', 'maxBacklogBytes'])
    checkType('onRollback', options.onRollback, 'function')
    const { keepBytes = DEFAULT_KEEP_BYTES, maxBacklogBytes = DEFAULT_MAX_BACKLOG_BYTES } = options
    checkCount('keepBytes', keepBytes)
    checkCount('maxBacklogBytes', maxBacklogBytes)
    super(child, { type: 'journal' })
    this.#onRollback = options.onRollback
    this.#keep = { keepBytes, maxBacklogBytes }
    this.#ledger = new Ledger(this, (given) => finishRollback(this.#ledger, given))
    drive(this, new JournalDriver(this.#ledger))
    declare(this, {
      role: 'journal',
      records: new JournalRecords(this.#ledger),
      capture: () => this.#ledger.checkNotTorn(),
      slices: { jobs: ['scrub'] },
    })
  }

  /**
   * Writes the operations, of which there may be none, at a higher watermark. Resolves with the new head.
   * Operations are `UnsupportedError` beneath a mirror or a wrapper that encodes values, which they would pass by.
   */
  async commit(
    operations: readonly Operation[],
    at: { watermark: number; id?: string | undefined },
    options?: BatchOptions,
  ): Promise<Cursor> {
    checkObject('at', at)
    const { watermark, id, block } = at as typeof at & { block?: BlockFacts }
    checkWatermark(watermark, 0)
    checkId('id', id)
    // With no `onRollback`, a commit forgets earlier rollbacks, so that a hook added later is not called for them.
    const commit = { watermark, id, block, forgetsRollbacks: !this.#onRollback }
    const { history, head } = await asWrite(this, operations, options, async (own, given) => {
      this[checkOwnWrite]('A commit', keysOf(own))
      await this.#ledger.recover(given)
      return recordCommit(this.#ledger, own, commit, given)
    })
    return cursorOf(history, head)
  }

  /** The cursor after the last write that was called. */
  async head(options?: CallOptions): Promise<Cursor> {
    const { history, head } = await this.#refresh(options)
    return cursorOf(history, head)
  }

  /** The finalized watermark, if there is one. */
  async finalized(options?: CallOptions): Promise<number | undefined> {
    const { finalized } = await this.#refresh(options)
    return finalized === NONE ? undefined : finalized
  }

  /**
   * Undoes exactly the writes with a higher watermark. The head becomes the last commit at or below it. Other calls
   * wait meanwhile. `FinalityError` below the finalized watermark.
   */
  async rollbackTo(watermark: number, options: RollbackOptions = {}): Promise<void> {
    checkWatermark(watermark, NONE)
    checkOptions(options)
    checkType('onProgress', options.onProgress, 'function')
    this[checkOwnWrite]('A rollback')
    const ledger = this.#ledger
    const undone = pause(this, options, () => ledger.recover(options).then(() => rollBack(ledger, watermark, options)))
    await abortable(
      undone.then(() => this.#tell(options)),
      options.signal,
    )
  }

  /** Promises that no rollback will go below this watermark, so that `gc` may prune up to it. It never goes down. */
  async finalize(watermark: number, options?: CallOptions): Promise<void> {
    checkWatermark(watermark, NONE)
    const given = options === undefined ? {} : options
    await this.#ledger.turn(given, async () => {
      const state = this.#ledger.wholeState()
      if (watermark <= state.finalized) return
      if (watermark > state.head.watermark) {
        throw new InvalidArgumentError(
          `Cannot finalize ${watermark}, which is above the head's watermark ${state.head.watermark}. Commit it first.`,
        )
      }
      await this.#ledger.save({ ...state, finalized: watermark }, [], given)
    })
  }

  /** Streams what the store holds and what happens to it. It starts at its first `next()`. */
  changes(options: ChangesOptions = {}): AsyncIterable<Message> {
    return streamChanges(this.#ledger, options)
  }

  /** Finds records that are missing or disagree with the head. With `salvage`, it then gives up the history. */
  check(options: JobOptions = {}): Promise<JobResult> {
    return this.#inspect(undefined, options)
  }

  /** Like `check`, but reads every record whole. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return this.#inspect(sliceOf(this, options), options)
  }

  /** Prunes the history that is final or at watermark -1, but for the newest `keepBytes` and what its readers need. */
  gc(options: JobOptions = {}): Promise<JobResult> {
    return prune(this.#ledger, this.#keep, options)
  }

  /** Also finishes a rollback that a crash cut short, and runs `onRollback` if that hook has missed a rollback. */
  override async open(options?: OpenOptions): Promise<void> {
    const forParent = lifecycleOf(this)?.forParent
    await super.open(options)
    // The hook may use the stack, whose calls wait until all of it is open.
    if (!forParent) await this.#told()
  }

  protected override async _open(options: OpenOptions): Promise<void> {
    const ledger = this.#ledger
    const salvaging = async (state: () => State | undefined, step: () => Promise<void>): Promise<void> => {
      try {
        await step()
      } catch (error) {
        if (!(error instanceof CorruptError && options.salvage)) throw error
        this.#salvaged.push(await giveUpHistory(ledger, error, state(), options))
      }
    }
    await salvaging(
      () => undefined,
      () => ledger.load(options),
    )
    const release = options.readOnly ? undefined : claim(this.child, ledger.state.name)
    try {
      await salvaging(
        () => ledger.state,
        () => ledger.recover(options),
      )
    } catch (error) {
      release?.()
      await ledger.close()
      throw error
    }
    this.#release = release
    // If the hook fails, or the journal is read-only, the hook runs when the journal is next opened for writing.
    this.#telling = options.readOnly ? undefined : this.#tell(options)
    this.#telling?.catch(() => {})
  }

  protected override async _close(): Promise<void> {
    await this.#ledger.close()
    this.#release?.()
  }

  /** @internal */
  [readLog]<T>(options: CallOptions, fn: (state: State, log: Log) => Awaitable<T>): Promise<T> {
    return this.#ledger.turn(options, () => fn(this.#ledger.wholeState(), new Log(this.child, options)))
  }

  /** @internal */
  async [rollbackTold](options: CallOptions): Promise<void> {
    await this.#refresh(options).then(() => this.#told())
  }

  async #told(): Promise<void> {
    await this.#telling?.finally(() => (this.#telling = undefined))
  }

  #refresh(options: CallOptions = {}): Promise<State> {
    return this.#ledger.turn(options, () => this.#ledger.refresh(options))
  }

  async #inspect(slice: Slice | undefined, options: JobOptions): Promise<JobResult> {
    const result = await inspect(this.#ledger, slice, options)
    return { ...result, findings: [...this.#salvaged.splice(0), ...(result.findings ?? [])] }
  }

  async #tell(options: CallOptions): Promise<void> {
    const ledger = this.#ledger
    const { untold } = ledger.state
    if (!untold || !this.#onRollback) return
    await this.#onRollback(untold.watermark)
    const given = { ...options, signal: undefined }
    const forget = async (): Promise<void> => {
      if (ledger.state.untold?.position !== untold.position) return
      await ledger.save({ ...ledger.state, untold: undefined }, [], given)
    }
    // If this fails, say on a journal that was closed meanwhile, the hook merely runs once more.
    await ledger.turn(given, forget).catch(() => {})
  }
}
