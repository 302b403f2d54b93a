import type { Awaitable } from '../async/promises.js'
import type {
  BatchOptions,
  CallOptions,
  Entry,
  OpenOptions,
  Operation,
  Range,
  ReadOptions,
} from '../contract/datastore.js'
import { AbstractDatastore } from './abstract-datastore.js'

/** An engine's own snapshot. */
export interface NativeSnapshot {
  close(): Awaitable<void>
}

/** What the author of a back end writes. Extend `BaseDatastore`, which calls these. */
export abstract class BackEndHooks extends AbstractDatastore {
  /** The key's value, in a buffer that the caller may keep and change, or `undefined`. */
  protected abstract _get(key: string, options: ReadOptions): Awaitable<Uint8Array | undefined>

  /** Applies the operations, of which there is at least one, in order. Their values are the back end's to keep. */
  protected abstract _batch(operations: readonly Operation[], options: BatchOptions): Awaitable<void>

  /**
   * Lists the range in UTF-8 byte order, in chunks of bounded size. It must honour `gte`, `lt` and `reverse`; the rest
   * are hints. Writes and jobs may run between two chunks, and a `finally` block runs when the scan is left early.
   */
  protected abstract _scan(range: Range, options: ReadOptions): AsyncIterable<Entry[]>

  /** Gets the engine ready. If it throws, it must leave nothing open. */
  protected _open?(options: OpenOptions): Awaitable<void>

  /** Called once no call, scan, snapshot or job is left. */
  protected _close?(): Awaitable<void>

  /** Puts all finished writes on stable storage. Also called after a write with `sync: true`. */
  protected _sync?(options: CallOptions): Awaitable<void>

  /** For an engine that does better than a `_get` for each key. */
  protected _getMany?(keys: readonly string[], options: ReadOptions): Awaitable<(Uint8Array | undefined)[]>

  /** For an engine that expires keys: `_getMany` with deadlines. Without it, each key is scanned for its deadline. */
  protected _getEntries?(keys: readonly string[], options: ReadOptions): Awaitable<(Entry | undefined)[]>

  /** For an engine that does better than a `_get`. */
  protected _has?(key: string, options: ReadOptions): Awaitable<boolean>

  /**
   * Takes the engine's own snapshot, while no write is under way. Reads through it get the result as
   * `options.snapshot`. Without this hook, the base class saves old values instead.
   */
  protected _snapshot?(): Awaitable<NativeSnapshot>
}
