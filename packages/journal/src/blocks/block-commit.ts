import type { BatchOptions, CallOptions } from '#core'
import { PendingWrites, keysOf } from '#kit'
import { type JournalDatastore, checkOwnWrite } from '../journal-datastore.js'
import type { Header } from '../state.js'
import type { BlockFacts } from '../writer.js'
import type { Block, BlockFollowerOptions } from './block.js'

/** How often a block is applied anew because another write changed what it read. */
export const MAX_CONFLICTS = 16

/** One try at committing a block, or several that follow each other. Each sees the writes of those before it. */
export class BlockCommit<B extends Block> {
  /** Those that were applied without an error. */
  readonly blocks: B[] = []
  readonly #journal: JournalDatastore
  readonly #follower: BlockFollowerOptions<B>
  readonly #options: CallOptions
  readonly #readAt: Header
  readonly #pending: PendingWrites

  /** @param head - The journal's, from before anything is read. */
  constructor(journal: JournalDatastore, follower: BlockFollowerOptions<B>, head: Header, options: CallOptions) {
    this.#journal = journal
    this.#follower = follower
    this.#options = options
    this.#readAt = head
    this.#pending = new PendingWrites(journal, options)
  }

  /** About how much the blocks have read and written. */
  get bytes(): number {
    return this.#pending.bytes
  }

  /** After an error, some of the block's writes are among the others, so nothing may be committed. */
  async add(block: B): Promise<void> {
    try {
      await this.#follower.apply(block, this.#pending.tx)
    } catch (error) {
      // If `#end` refuses the commit, its error wins: `apply` may have failed on values that a wrapper above encoded.
      await this.#end()
      throw error
    }
    this.blocks.push(block)
  }

  /** `ConflictError` if the head, or anything that was read, has changed meanwhile. */
  async commit(confirmations: number): Promise<void> {
    const conditions = await this.#end()
    const [first, last] = [this.blocks[0] as B, this.blocks.at(-1) as B]
    const block: BlockFacts = {
      follows: { watermark: first.number - 1, id: first.parentHash },
      parent: last.parentHash,
      finalize: last.number - confirmations,
      readAt: this.#readAt,
    }
    const at = { watermark: last.number, id: last.hash, block }
    await this.#journal.commit(this.#pending.operations(), at, conditions)
  }

  async #end(): Promise<BatchOptions> {
    this.#pending.end()
    const conditions = await this.#pending.guard(this.#options)
    this.#journal[checkOwnWrite]('A commit', keysOf([...this.#pending.operations(), ...(conditions.expect ?? [])]))
    return conditions
  }
}
