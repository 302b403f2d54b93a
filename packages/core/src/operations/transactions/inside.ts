import type { Datastore, Entry, HiddenRead, Operation, ReadOptions } from '../../contract/datastore.js'

/** What a wrapper answered from its hidden records. */
export interface HiddenAnswer {
  /** The reads behind the answer, which the commit must check. */
  read?: HiddenRead | undefined
  /** Whether all those reads were made at one instant. */
  isOneLook?: boolean | undefined
}

/** The internals of a transaction, for functions such as `lookup` that answer from a wrapper's hidden records. */
export interface TransactionInside {
  /** Decodes an entry. Only a typed transaction has it. */
  decode?: (entry: Entry) => Entry<unknown>
  /** The last write of each key so far. */
  writes(): Operation[]
  /** Like `getMany`, but with deadlines, and seeing only the given writes: an earlier result of `writes()`. */
  entries(keys: readonly string[], writes: readonly Operation[]): Promise<(Entry | undefined)[]>
  /** What the store holds, whatever the transaction has written. The values must not be changed. */
  stored(keys: readonly string[]): Promise<(Uint8Array | undefined)[]>
  /** Makes an answer a condition of the commit. `read` is called again wherever it has to be confirmed. */
  ask<T extends HiddenAnswer>(read: (store: Datastore, options: ReadOptions) => Promise<T>): Promise<T>
}

export const insides = new WeakMap<object, TransactionInside>()

/** `undefined` for anything but a transaction's `tx`. */
export function insideOf(tx: object): TransactionInside | undefined {
  return insides.get(tx)
}
