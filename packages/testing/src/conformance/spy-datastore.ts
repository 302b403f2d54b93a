import {
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type Entry,
  IOError,
  type JobOptions,
  type JobResult,
  type Operation,
  type Range,
  type ReadOptions,
  WrappingDatastore,
  type WriteOptions,
} from '#core'

/** Sits beneath a wrapper under test, and notes what reaches it. */
export class SpyDatastore extends WrappingDatastore {
  readonly online = ['check', 'scrub', 'gc']
  readonly dryRuns = ['check', 'scrub']
  /** Oldest first. Jobs are among them. */
  readonly calls: { method: string; options: BatchOptions }[] = []
  /** How many more writes go through before all fail. */
  writesLeft = Infinity
  /** Makes `check` report each stored key as repaired. */
  namesKeys = false

  constructor(child: Datastore) {
    super(child, { type: 'spy' })
  }

  override get(key: string, options?: ReadOptions): Promise<Uint8Array | undefined> {
    return super.get(key, this.#note('get', options))
  }

  override getMany(keys: readonly string[], options?: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return super.getMany(keys, this.#note('getMany', options))
  }

  override has(key: string, options?: ReadOptions): Promise<boolean> {
    return super.has(key, this.#note('has', options))
  }

  override scan(range: Range, options?: ReadOptions): AsyncIterable<Entry[]> {
    return super.scan(range, this.#note('scan', options))
  }

  override put(key: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    return this.#failure() ?? super.put(key, value, this.#note('put', options))
  }

  override delete(key: string, options?: WriteOptions): Promise<void> {
    return this.#failure() ?? super.delete(key, this.#note('delete', options))
  }

  override batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    return this.#failure() ?? super.batch(operations, this.#note('batch', options))
  }

  override sync(options?: CallOptions): Promise<void> {
    return super.sync(this.#note('sync', options))
  }

  async check(options?: JobOptions): Promise<JobResult> {
    this.#note('check', options)
    if (!this.namesKeys) return {}
    const keys = await this.child.queryKeys({}, options).toArray()
    return { findings: keys.map((key) => ({ key, message: 'Named by the conformance suite.', repaired: true })) }
  }

  async scrub(options?: JobOptions): Promise<void> {
    this.#note('scrub', options)
  }

  async gc(options?: JobOptions): Promise<void> {
    this.#note('gc', options)
  }

  #note<T extends CallOptions | undefined>(method: string, options: T): T {
    this.calls.push({ method, options: options ?? {} })
    return options
  }

  #failure(): Promise<never> | undefined {
    if (this.writesLeft-- > 0) return undefined
    return Promise.reject(new IOError('The conformance suite made this write fail.'))
  }
}
