import type { Awaitable } from '../async/promises.js'
import type { Limits } from './arguments.js'
import type { BatchOptions, CallOptions, Entry, OpenOptions, Operation, Range, ReadOptions } from './datastore.js'
import type { WriteMethod } from './writes.js'

/**
 * The calls that a wrapper takes over, with `drive`. They get valid, normalized arguments, only while the store is open
 * and no job has it to itself. What is left out goes to the first child, but `getMany` and `has` go through `get` if
 * that is given. A driver must not call its own store's methods, which may be waiting for it.
 */
export interface Driver {
  /**
   * - `key`, the default: no key is written while another call has it, so a call may take several steps.
   * - `series`: the same, and writes and syncs come one at a time, in call order.
   * - `none`: each call reaches a child before it first awaits, and the child keeps the order. Values are not copied.
   */
  readonly order?: 'none' | 'key' | 'series'
  /** What a call may not exceed. Default: the most that any store takes, which leaves the rest to the children. */
  readonly limits?: Limits
  /** The prefix of the wrapper's own records. Callers neither read nor list those keys, and may not write them. */
  readonly hides?: string
  get?(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined>
  getMany?(keys: readonly string[], options: ReadOptions): Awaitable<(Uint8Array | undefined)[]>
  /** `getMany` with deadlines, called only where keys can expire. Without it, the deadlines take a second read. */
  getEntries?(keys: readonly string[], options: ReadOptions): Awaitable<(Entry | undefined)[]>
  has?(key: string, options: ReadOptions): Awaitable<boolean>
  /**
   * Each `put`, `delete` and `batch`. The keys in `options.expect` are held as the written ones are.
   *
   * @param isJoined - These are several writes. If they prove too much at once, throw an error that `splitsOn` accepts.
   */
  write?(
    operations: readonly Operation[],
    options: BatchOptions,
    method: WriteMethod,
    isJoined?: boolean,
  ): Awaitable<void>
  /** Called once the earlier writes have finished. */
  sync?(options: CallOptions): Awaitable<void>
  scan?(range: Range, options: ReadOptions): AsyncIterable<Entry[]>
  /** Throws what `write` would refuse, and writes nothing. Default: it asks the child, if there is only one. */
  preflight?(operations: readonly Operation[], options: BatchOptions): void
  /**
   * With `series`, this makes plain writes that wait together come as one. It is asked when such a write has failed:
   * true if nothing was written and one of them may be at fault, so that they are tried apart.
   */
  splitsOn?(error: unknown): boolean
  /**
   * Opens the children, as `openAll` does, at each `open`. If a first call opens the wrapper, this is skipped when the
   * children are open already and are not replicas.
   */
  open?(options: OpenOptions, openAll: (options: OpenOptions) => Promise<void>): Promise<void>
  /** Closes the children, as `closeAll` does, also after an `open` that failed. */
  close?(closeAll: () => Promise<void>): Promise<void>
}
