import type { Datastore, Entry, HiddenRead, Operation, ReadOptions } from '../../contract/datastore.js'

/** What a wrapper answered from its hidden records. */
export interface HiddenAnswer {
  /** What the answer rests on. */
  read?: HiddenRead | undefined
  /** All of that was read at one instant. */
  isOneLook?: boolean | undefined
}

/** A transaction, as a helper sees it that answers from a wrapper's hidden records, as `lookup` does. */
export interface TransactionInside {
  /** Of a typed transaction. */
  decode?: (entry: Entry) => Entry<unknown>
  /** The last write of each key so far. */
  writes(): Operation[]
  /** As `getMany` was when `writes` gave these, and with deadlines. */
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
