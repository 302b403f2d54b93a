import { type CallOptions, ConflictError, IOError, InvalidArgumentError } from '#core'
import { abortable, breathe, quote } from '#kit'
import { type JournalDatastore, readLog } from '../journal-datastore.js'
import { NONE } from '../state.js'
import { BlockCommit, MAX_CONFLICTS } from './block-commit.js'
import { type Block, type BlockFollowerOptions, checkBlock } from './block.js'

/** A commit ends at the first of these. They bound its memory, and the work that a kill loses. */
const MOST = { blocks: 1000, bytes: 4 << 20, ms: 250 }

/** One call of `backfill`. It gathers blocks in a commit, and leaves all that come before a fault stored. */
export class Backfill<B extends Block> {
  readonly #journal: JournalDatastore
  readonly #follower: BlockFollowerOptions<B>
  readonly #options: CallOptions
  #open: { commit: BlockCommit<B>; since: number } | undefined

  constructor(journal: JournalDatastore, follower: BlockFollowerOptions<B>, options: CallOptions) {
    this.#journal = journal
    this.#follower = follower
    this.#options = options
  }

  async run(blocks: Iterable<B> | AsyncIterable<B>): Promise<void> {
    const { signal } = this.#options
    const source = linked(blocks)
    try {
      for (let step; !(step = await abortable(source.next(), signal)).done;) {
        await this.#add(step.value)
        await breathe()
      }
    } finally {
      // After an abort the source may still be waiting for a block, and cannot end until then, so it is not awaited.
      const ended = source.return().catch(() => {})
      if (!signal?.aborted) await ended.then(() => this.#flush())
    }
    signal?.throwIfAborted()
  }

  async #add(block: B): Promise<void> {
    if (!this.#open && (await this.#isStored(block))) return
    const { commit, since } = (this.#open ??= { commit: await this.#begin(), since: performance.now() })
    try {
      await commit.add(block)
    } catch (error) {
      this.#open = undefined
      if (commit.blocks.length === 0) throw error
      // The block may succeed in a commit of its own, since a transaction's limits also count what the earlier blocks
      // have read.
      await this.#write(commit.blocks)
      return this.#add(block)
    }
    const isFull = commit.blocks.length >= MOST.blocks || commit.bytes >= MOST.bytes
    if (isFull || performance.now() - since >= MOST.ms) await this.#flush()
  }

  async #flush(): Promise<void> {
    const applied = this.#open?.commit
    this.#open = undefined
    if (applied) await this.#write(applied.blocks, applied)
  }

  /** A commit that is refused is tried in halves, down to the block that is at fault. */
  async #write(blocks: readonly B[], applied?: BlockCommit<B>, conflicts = 0): Promise<void> {
    try {
      const commit = applied ?? (await this.#begin())
      if (!applied) for (const block of blocks) await commit.add(block).then(breathe)
      await commit.commit(0)
    } catch (error) {
      if (error instanceof IOError || this.#options.signal?.aborted) throw error
      if (blocks.length === 1) {
        if (!(error instanceof ConflictError) || conflicts + 1 === MAX_CONFLICTS) throw error
        return this.#write(blocks, undefined, conflicts + 1)
      }
      await this.#write(blocks.slice(0, blocks.length >> 1))
      await this.#write(blocks.slice(blocks.length >> 1))
    }
  }

  #begin(): Promise<BlockCommit<B>> {
    return this.#journal[readLog](
      this.#options,
      ({ head }) => new BlockCommit(this.#journal, this.#follower, head, this.#options),
    )
  }

  /** Throws unless the block is stored already, or extends the head. */
  #isStored({ number, hash, parentHash }: B): Promise<boolean> {
    return this.#journal[readLog](this.#options, async ({ head }, log) => {
      if (head.watermark === NONE) return false
      if (number > head.watermark + 1) {
        throw new InvalidArgumentError(
          `Block ${number} leaves a gap after the head, which is block ${head.watermark}. Start at the block that next() gives.`,
        )
      }
      const isStored = number <= head.watermark
      const [height, given] = isStored ? [number, hash] : [head.watermark, parentHash]
      // Of blocks that were backfilled or pruned, no hash may be left to compare.
      const ours = isStored ? await log.mark(number) : head
      if (!ours || ours.id === given) return isStored
      throw new InvalidArgumentError(
        `Block ${number} (${quote(hash)}) is on a branch that lacks the stored block ${height}. If the stored ` +
          'block is not final, call fallBack(), and backfill from the number that it gives. Otherwise check the ' +
          'source.',
      )
    })
  }
}

async function* linked<B extends Block>(blocks: Iterable<B> | AsyncIterable<B>): AsyncGenerator<B, void> {
  let last: Pick<Block, 'number' | 'hash'> | undefined
  for await (const block of blocks) {
    checkBlock(block)
    const { number, hash, parentHash } = block
    if (last && (number !== last.number + 1 || parentHash !== last.hash)) {
      throw new InvalidArgumentError(
        `Block ${number}, whose parent is ${quote(parentHash)}, does not follow block ${last.number} (${quote(last.hash)}). ` +
          'backfill takes the blocks of one branch, in order and without gaps. Those before it are stored.',
      )
    }
    last = { number, hash }
    yield block
  }
}
