import { type CallOptions, ConflictError, FinalityError } from '#core'
import { TaskQueue, checkCount, checkObject, checkOptions, invalid, quote } from '#kit'
import { JournalDatastore, readLog, rollbackTold } from '../journal-datastore.js'
import type { Log } from '../log.js'
import { type Header, NONE, type State } from '../state.js'
import { Backfill } from './backfill.js'
import { BlockCommit, MAX_CONFLICTS } from './block-commit.js'
import { type Block, type BlockFollowerOptions, checkBlock } from './block.js'

/** What to do about a block. */
type Step = { applyAt: Header } | { rollbackTo: number } | { want: number }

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
        if ('applyAt' in step) {
          const conflict = await this.#apply(block, step.applyAt, options)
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

  /**
   * Applies blocks that the caller knows to be final, many in one commit, and keeps nothing to undo them by. They must link
   * up, and go on from the head. Those that are stored already are passed over. After an error or a kill, `next` says where
   * to go on.
   *
   * @returns What `next` gives afterwards.
   */
  async backfill(blocks: Iterable<B> | AsyncIterable<B>, options: CallOptions = {}): Promise<number | undefined> {
    const isIterable = [Symbol.iterator, Symbol.asyncIterator].some((name) => name in Object(blocks))
    if (!isIterable) throw invalid('blocks', 'an iterable', blocks)
    checkOptions(options)
    return this.#inOrder.run(async () => {
      await this.#journal[rollbackTold](options)
      await new Backfill(this.#journal, this.#options, options).run(blocks)
      return this.#next(options)
    }, options.signal)
  }

  /** The number of the block after the head, or `undefined` while any block will do as the first. */
  async next(options: CallOptions = {}): Promise<number | undefined> {
    checkOptions(options)
    return this.#inOrder.run(async () => {
      await this.#journal[rollbackTold](options)
      return this.#next(options)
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

  async #next(options: CallOptions): Promise<number | undefined> {
    const { watermark } = await this.#journal.head(options)
    return watermark === NONE ? undefined : watermark + 1
  }

  /** Resolves with the conflict, if the head or anything that was read changed meanwhile. */
  async #apply(block: B, head: Header, options: CallOptions): Promise<ConflictError | undefined> {
    const commit = new BlockCommit(this.#journal, this.#options, head, options)
    await commit.add(block)
    try {
      await commit.commit(this.#options.confirmations ?? Infinity)
      return undefined
    } catch (error) {
      if (error instanceof ConflictError) return error
      throw error
    }
  }
}

async function stepFor({ number, hash, parentHash }: Block, { head, finalized }: State, log: Log): Promise<Step> {
  if (head.watermark === NONE || (number === head.watermark + 1 && parentHash === head.id)) return { applyAt: head }
  const afterHead = { want: head.watermark + 1 }
  const stored = await log.mark(number)
  if (number > afterHead.want || stored?.id === hash) return afterHead

  /** The step, for a block that shows the stored one at this height to be on another branch. */
  const replacing = (height: number, step: Step): Step => {
    if (height > finalized) return step
    throw new FinalityError(
      `Block ${number} (${quote(hash)}) is on a branch that lacks the stored block ${height}, and all blocks up ` +
        `to ${finalized} are final. Nothing was changed. Check the source, or index again with more confirmations.`,
    )
  }
  const fork = { rollbackTo: number - 1 }
  const parent = number === 0 ? undefined : await log.mark(number - 1)
  if (parent && parent.id !== parentHash) return replacing(number - 1, { want: number - 1 })

  const first = await log.markAbove(NONE)
  // A block has no mark if it is older than the first that is kept, or if a backfill committed it with later ones.
  if (!stored && (number <= finalized || number < (first?.watermark ?? 0))) {
    // Then its hash is known only if the next block has a mark.
    const child = await log.mark(number + 1)
    return child?.parent !== undefined && child.parent !== hash ? replacing(number, fork) : afterHead
  }
  const isFork = parent ?? (number === 0 || stored?.parent === parentHash)
  return isFork ? replacing(number, fork) : replacing(number - 1, { want: number - 1 })
}
