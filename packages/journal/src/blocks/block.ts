import type { FullTransaction } from '#core'
import { checkObject, invalid } from '#kit'
import { checkId, checkWatermark } from '../arguments.js'

/** What a `BlockFollower` needs of a block. */
export interface Block {
  number: number
  hash: string
  parentHash: string
}

/** Options of `BlockFollower`. */
export interface BlockFollowerOptions<B extends Block> {
  /** Says what a block does to the store. It may run more than once for a block, so it should do nothing else that matters. */
  apply(block: B, tx: FullTransaction): void | Promise<void>
  /** Finalizes the block that is this many behind the head. Default: nothing is finalized. */
  confirmations?: number | undefined
}

export function checkBlock(block: Block): void {
  checkObject('The block', block)
  checkWatermark(block.number, 0, "The block's number")
  for (const name of ['hash', 'parentHash'] as const) {
    if (typeof block[name] !== 'string') throw invalid(`The block's ${name}`, 'a string', block[name])
    checkId(`The block's ${name}`, block[name])
  }
}
