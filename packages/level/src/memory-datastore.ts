import { MemoryLevel } from 'memory-level'
import { BaseDatastore, type Entry, type NativeSnapshot, type Operation, type Range, type ReadOptions } from '#core'
import { boundsOfPrefix, declare, intersect } from '#kit'
import { CHUNK_BYTES, CHUNK_ENTRIES } from './chunks.js'

type Database = MemoryLevel<string, Uint8Array>
type Snapshot = ReturnType<Database['snapshot']>

/** A store in memory, for tests and for data that need not last. It keeps its data across `close` and `open`. */
export class MemoryDatastore extends BaseDatastore {
  readonly #db: Database = new MemoryLevel({ storeEncoding: 'view', valueEncoding: 'view' })

  constructor() {
    super({ type: 'memory', atomicBatch: true })
    declare(this, { tuning: { readsAtOnce: true } })
  }

  protected override _open(): Promise<void> {
    return this.#db.open()
  }

  protected _get(key: string, options: ReadOptions): Uint8Array | undefined {
    const value = this.#stored(key, options)
    // memory-level hands out the buffer that it keeps.
    return value && new Uint8Array(value)
  }

  protected override _getMany(keys: readonly string[], options: ReadOptions): (Uint8Array | undefined)[] {
    return keys.map((key) => this._get(key, options))
  }

  protected override _has(key: string, options: ReadOptions): boolean {
    return this.#stored(key, options) !== undefined
  }

  protected _batch(operations: readonly Operation[]): Promise<void> {
    return this.#db.batch(operations.map((each) => (each.type === 'put' ? each : { type: 'del', key: each.key })))
  }

  protected async *_scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[]> {
    const { gte = '/', lt = '0' } = intersect(range, boundsOfPrefix(''))
    const snapshot = options.snapshot as Snapshot | undefined
    const iterator = this.#db.iterator({ gte, lt, reverse: range.reverse ?? false, snapshot })
    const count = Math.min(range.limit ?? Infinity, CHUNK_ENTRIES)
    try {
      for (let rows; (rows = await iterator.nextv(count)).length > 0;) {
        let chunk: Entry[] = []
        let bytes = 0
        for (const [key, stored] of rows) {
          const value = range.keysOnly ? new Uint8Array() : new Uint8Array(stored)
          chunk.push({ key, value })
          bytes += key.length + value.length
          if (bytes < CHUNK_BYTES) continue
          yield chunk
          chunk = []
          bytes = 0
        }
        if (chunk.length > 0) yield chunk
      }
    } finally {
      await iterator.close()
    }
  }

  protected override _snapshot(): NativeSnapshot {
    return this.#db.snapshot()
  }

  #stored(key: string, { snapshot }: ReadOptions): Uint8Array | undefined {
    return snapshot ? this.#db.getSync(key, { snapshot: snapshot as Snapshot }) : this.#db.getSync(key)
  }
}
