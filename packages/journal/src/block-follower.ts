import { type CallOptions, ConflictError, FinalityError, type FullTransaction } from '#core'
import { PendingWrites, TaskQueue, checkCount, checkObject, checkOptions, invalid, keysOf, quote } from '#kit'
import { checkId, checkWatermark } from './arguments.js'
import { JournalDatastore, checkOwnWrite, readLog, rollbackTold } from './journal-datastore.js'
import type { Log } from './log.js'
import { NONE, type State } from './state.js'

/** What a `BlockFollower` needs of a block. */
export interface Block {
  number: number
  hash: string
  parentHash: string
}

/** Options of `BlockFollower`. */
export interface BlockFollowerOptions<B extends Block> {
  /** Says what a block does to the store. It runs again if another write changes what it read. */
  apply(block: B, tx: FullTransaction): void | Promise<void>
  /** Finalizes the block that is this many behind the head. Default: nothing is finalized. */
  confirmations?: number | undefined
}

/** What to do about a block. */
type Step = 'apply' | { rollbackTo: number } | { want: number }

const MAX_CONFLICTS = 16

/** Keeps a journal on a chain that may fork. All that it knows is in the journal, so it goes on after a restart. */
export class BlockFollower<B extends Block = Block> {
  readonly #journal: JournalDatastore
  readonly #options: BlockFollowerOptions<B>
  readonly #inOrder = new TaskQueue()

  constructor(journal: JournalDatastore, options: BlockFollowerOptions<B>) {
    if (!(journal instanceof JournalDatastore)) throw invalid('journal', 'a JournalDatastore', journal)
    checkObject('options', options)
    if (typeof options.apply !== 'function') throw invalid('apply', 'a function', Reflect.get(options, 'apply'))
    checkCount('confirmations', options.confirmations)
    this.#journal = journal
    this.#options = options
  }

  /**
   * Applies a block that extends the head, first rolling back to its parent if that is an earlier block. Any other
   * block changes nothing. `FinalityError` for a fork below the finalized block.
   *
   * @returns The number of the block that it wants next.
   */
  async handle(block: B, options: CallOptions = {}): Promise<number> {
    checkBlock(block)
    checkOptions(options)
    return this.#inOrder.run(async () => {
      await this.#journal[rollbackTold](options)
      for (let conflicts = 0; ;) {
        const step = await this.#journal[readLog](options, (state, log) => stepFor(block, state, log))
        if (step === 'apply') {
          const conflict = await this.#apply(block, options)
          if (!conflict) return block.number + 1
          if (++conflicts === MAX_CONFLICTS) throw conflict
        } else if ('want' in step) {
          return step.want
        } else {
          await this.#journal.rollbackTo(step.rollbackTo, options)
        }
      }
    }, options.signal)
  }

  /** The number of the block after the head, or `undefined` while any block will do as the first. */
  async next(options: CallOptions = {}): Promise<number | undefined> {
    checkOptions(options)
    return this.#inOrder.run(async () => {
      await this.#journal[rollbackTold](options)
      const { watermark } = await this.#journal.head(options)
      return watermark === NONE ? undefined : watermark + 1
    }, options.signal)
  }

  /**
   * Undoes every block that is not final, for a source that cannot serve the ancestors of a fork.
   *
   * @returns The number of the first block undone, or else what `next` gives.
   */
  async fallBack(options: CallOptions = {}): Promise<number | undefined> {
    checkOptions(options)
    return this.#inOrder.run(async () => {
      const { state, first } = await this.#journal[readLog](options, async (now, log) => ({
        state: now,
        first: await log.markAbove(now.finalized),
      }))
      await this.#journal.rollbackTo(state.finalized, options)
      return first?.watermark ?? (state.head.watermark === NONE ? undefined : state.head.watermark + 1)
    }, options.signal)
  }

  /** Resolves with the conflict, if the head or anything that was read changed meanwhile. */
  async #apply(block: B, options: CallOptions): Promise<ConflictError | undefined> {
    const { number, hash, parentHash } = block
    const { confirmations = Infinity } = this.#options
    const pending = new PendingWrites(this.#journal, options)
    try {
      await this.#options.apply(block, pending.tx)
    } finally {
      pending.end()
      // This comes before an error of `apply`, which may have choked on values that a wrapper above has encoded.
      this.#journal[checkOwnWrite]('A commit', keysOf([...pending.operations(), ...(await pending.expectations())]))
    }
    const at = { watermark: number, id: hash, block: { parent: parentHash, finalize: number - confirmations } }
    try {
      await this.#journal.commit(pending.operations(), at, await pending.guard(options))
      return undefined
    } catch (error) {
      if (error instanceof ConflictError) return error
      throw error
    }
  }
}

function checkBlock(block: Block): void {
  checkObject('The block', block)
  checkWatermark(block.number, 0, "The block's number")
  for (const name of ['hash', 'parentHash'] as const) {
    if (typeof block[name] !== 'string') throw invalid(`The block's ${name}`, 'a string', block[name])
    checkId(`The block's ${name}`, block[name])
  }
}

async function stepFor({ number, hash, parentHash }: Block, { head, finalized }: State, log: Log): Promise<Step> {
  if (head.watermark === NONE || (number === head.watermark + 1 && parentHash === head.id)) return 'apply'
  const afterHead = { want: head.watermark + 1 }
  if (number > afterHead.want || (await log.mark(number))?.id === hash) return afterHead

  /** The step, for a block that shows the stored one at this height to be on another branch. */
  const replacing = (height: number, step: Step): Step => {
    if (height > finalized) return step
    throw new FinalityError(
      `Block ${number} (${quote(hash)}) is on a branch without our block ${height}, and all up to ${finalized} is ` +
        'final. Nothing was changed. Check the source, or index again with more confirmations.',
    )
  }
  const fork = { rollbackTo: number - 1 }
  if (number === 0 ? await log.mark(0) : (await log.mark(number - 1))?.id === parentHash) return replacing(number, fork)

  const first = await log.markAbove(NONE)
  if (first && number < first.watermark) {
    // Of the blocks before the oldest that is kept, only the hash of its parent is known.
    const isOtherParent = number === first.watermark - 1 && first.parent !== undefined && first.parent !== hash
    return isOtherParent ? replacing(number, fork) : afterHead
  }
  if (number === first?.watermark && parentHash === first.parent) return replacing(number, fork)
  return replacing(number - 1, { want: number - 1 })
}
