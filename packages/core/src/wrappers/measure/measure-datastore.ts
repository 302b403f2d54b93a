import {
  type BatchOptions,
  type CallOptions,
  type Datastore,
  type Entry,
  InvalidArgumentError,
  type Operation,
  type Range,
  type ReadOptions,
  WrappingDatastore,
  type WriteOptions,
} from '../../framework.js'
import { checkObject, checkType, declare, drive, getEntries, invalid } from '../../kit.js'
import { Meter, type OperationMetrics } from './meter.js'

/** What `MeasureDatastore` counts. A query counts as the `scan` that it makes. */
export type MeasuredOperation =
  'get' | 'getMany' | 'has' | 'put' | 'delete' | 'batch' | 'sync' | 'scan' | 'check' | 'scrub' | 'gc'

/** The figures of each operation. */
export type Metrics = Record<MeasuredOperation, OperationMetrics>

/** Options of `MeasureDatastore`. */
export interface MeasureOptions {
  /** Tells this store's figures from others' where they are exported. Default: `default`. */
  name?: string | undefined
}

const metersOf = new WeakMap<MeasureDatastore, Record<MeasuredOperation, Meter>>()

const JOBS = ['check', 'scrub', 'gc'] as const
const OPERATIONS = ['get', 'getMany', 'has', 'put', 'delete', 'batch', 'sync', 'scan', ...JOBS] as const

/** Counts and times the calls and the jobs that pass through it. */
export class MeasureDatastore extends WrappingDatastore {
  readonly name: string
  readonly #meters = byOperation(() => new Meter())

  constructor(child: Datastore, options: MeasureOptions = {}) {
    checkObject('options', options)
    checkType('name', options.name, 'string')
    super(child, { type: 'measure' })
    this.name = options.name ?? 'default'
    metersOf.set(this, this.#meters)
    drive(this, {
      getEntries: (keys, given) =>
        time(
          this.#meters[keys.length === 1 ? 'get' : 'getMany'],
          performance.now(),
          getEntries(this.child, keys, given),
          (found) => sum(found, (entry) => sizeOf(entry?.value)),
        ),
    })
    declare(this, {
      afterJobs: ({ name, ms, freedBytes, failed }) => {
        const job = JOBS.find((each) => each === name)
        if (job) this.#meters[job].record(ms, Math.max(freedBytes, 0), failed)
      },
    })
  }

  /** The figures so far. */
  metrics(): Metrics {
    return byOperation((operation) => this.#meters[operation].read())
  }

  override get(key: string, options?: ReadOptions): Promise<Uint8Array | undefined> {
    return time(this.#meters.get, performance.now(), super.get(key, options), sizeOf)
  }

  override getMany(keys: readonly string[], options?: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return time(this.#meters.getMany, performance.now(), super.getMany(keys, options), (values) => sum(values, sizeOf))
  }

  override has(key: string, options?: ReadOptions): Promise<boolean> {
    return time(this.#meters.has, performance.now(), super.has(key, options), 0)
  }

  override put(key: string, value: Uint8Array, options?: WriteOptions): Promise<void> {
    return time(this.#meters.put, performance.now(), super.put(key, value, options), sizeOf(value))
  }

  override delete(key: string, options?: WriteOptions): Promise<void> {
    return time(this.#meters.delete, performance.now(), super.delete(key, options), 0)
  }

  override batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    // Nothing has validated the operations yet.
    const bytes = Array.isArray(operations) ? sum(operations, (each?: Partial<Entry>) => sizeOf(each?.value)) : 0
    return time(this.#meters.batch, performance.now(), super.batch(operations, options), bytes)
  }

  override sync(options?: CallOptions): Promise<void> {
    return time(this.#meters.sync, performance.now(), super.sync(options), 0)
  }

  /** A scan's latency is the time spent waiting for its chunks, without what the reader does between them. */
  override async *scan(range?: Range, options?: ReadOptions): AsyncIterable<Entry[]> {
    let ms = 0
    let bytes = 0
    let failed = false
    let since: number | undefined = performance.now()
    try {
      for await (const chunk of super.scan(range, options)) {
        ms += performance.now() - since
        since = undefined
        for (const entry of chunk) bytes += sizeOf(entry.value)
        yield chunk
        since = performance.now()
      }
    } catch (error) {
      failed = true
      throw error
    } finally {
      this.#meters.scan.record(since === undefined ? ms : ms + performance.now() - since, bytes, failed)
    }
  }
}

/**
 * Tells `observer` of each call or run of one operation, for an exporter that keeps histograms of its own. It must not
 * throw. Returns the function that stops it.
 */
export function observe(
  store: MeasureDatastore,
  operation: MeasuredOperation,
  observer: (ms: number, failed: boolean) => void,
): () => void {
  const meter = metersOf.get(store)?.[operation]
  if (!(meter instanceof Meter))
    throw new InvalidArgumentError('observe needs a MeasureDatastore, and one of its operations.')
  if (typeof observer !== 'function') throw invalid('observer', 'a function', observer)
  meter.observers = [...meter.observers, observer]
  return () => void (meter.observers = meter.observers.filter((each) => each !== observer))
}

function byOperation<T>(make: (operation: MeasuredOperation) => T): Record<MeasuredOperation, T> {
  return Object.fromEntries(OPERATIONS.map((operation) => [operation, make(operation)])) as Record<MeasuredOperation, T>
}

function time<T>(meter: Meter, start: number, call: Promise<T>, bytes: number | ((result: T) => number)): Promise<T> {
  return call.then(
    (result) => {
      meter.record(performance.now() - start, typeof bytes === 'number' ? bytes : bytes(result), false)
      return result
    },
    (error: unknown) => {
      meter.record(performance.now() - start, 0, true)
      throw error
    },
  )
}

function sizeOf(value: Uint8Array | undefined): number {
  return value?.length ?? 0
}

function sum<T>(items: readonly T[], size: (item: T) => number): number {
  return items.reduce((total, item) => total + size(item), 0)
}
