import { MemoryLevel } from 'memory-level'
import { BaseDatastore, type Entry, type Operation, type Range } from '#core'
import { copyBytes } from '#core/internal'

/** A store in memory. It keeps its data across `close` and `open`. */
export class MemoryDatastore extends BaseDatastore {
  readonly #db = new MemoryLevel<string, Uint8Array>({ storeEncoding: 'view', valueEncoding: 'view' })

  constructor() {
    super({ type: 'memory', atomicBatch: true })
  }

  protected override _open(): Promise<void> {
    return this.#db.open()
  }

  protected _get(key: string): Uint8Array | undefined {
    const value = this.#db.getSync(key)
    return value && copyBytes(value)
  }

  protected _batch(operations: readonly Operation[]): Promise<void> {
    return this.#db.batch(operations.map((each) => (each.type === 'put' ? each : { type: 'del', key: each.key })))
  }

  protected async *_scan({ gte = '/', lt = '0', reverse = false }: Range): AsyncGenerator<Entry[]> {
    const iterator = this.#db.iterator({ gte, lt, reverse })
    try {
      for (let chunk; (chunk = await iterator.nextv(256)).length > 0;) {
        yield chunk.map(([key, value]) => ({ key, value: copyBytes(value) }))
      }
    } finally {
      await iterator.close()
    }
  }
}
