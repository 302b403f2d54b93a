import { InvalidArgumentError, MeasureDatastore, type MeasuredOperation, observe } from '#core'
import { checkObject, checkType, quote } from '#kit'
import { DiskUsageReader } from './disk-usage-reader.js'
import { OPERATIONS, type Total, kindOfOperation } from './figures.js'

/** What both exporters take. */
export interface ExportOptions {
  /** False: leave out disk use, which on S3 means listing the whole bucket. Default: true. */
  diskUsage?: boolean | undefined
}

/** A store's figures on their way to a monitoring system. */
export interface MetricsExport extends Disposable {
  /** Stops exporting, and frees the store's name for another. */
  stop(): void
}

/** Told of each call or run of one operation. */
type Observer = (seconds: number, failed: boolean) => void

/** Throws unless the store can be exported beside these others. */
export function checkExportable(
  store: MeasureDatastore,
  options: ExportOptions,
  others: Iterable<ExportedStore>,
): void {
  if (!(store instanceof MeasureDatastore)) {
    throw new InvalidArgumentError('Only a MeasureDatastore has figures to export. Wrap the store in one.')
  }
  checkObject('options', options)
  checkType('diskUsage', options.diskUsage, 'boolean')
  if ([...others].some((other) => other.name === store.name)) {
    throw new InvalidArgumentError(
      `A store named ${quote(store.name)} is exported there already. ` +
        'Give each its own name, as in new MeasureDatastore(child, { name }), or stop the first export.',
    )
  }
}

/** One store as an exporter sees it. */
export class ExportedStore {
  readonly name: string
  /** For each job, when it last ended well, in seconds since 1970. */
  readonly lastSuccess = new Map<MeasuredOperation, number>()
  readonly #store: MeasureDatastore
  readonly #disk: DiskUsageReader | undefined
  readonly #detachers: (() => void)[] = []

  constructor(store: MeasureDatastore, options: ExportOptions, observerOf: (operation: MeasuredOperation) => Observer) {
    this.name = store.name
    this.#store = store
    this.#disk = options.diskUsage === false ? undefined : new DiskUsageReader(store)
    for (const operation of [...OPERATIONS.call, ...OPERATIONS.job]) {
      const tell = observerOf(operation)
      const isJob = kindOfOperation(operation) === 'job'
      const observer = (ms: number, failed: boolean): void => {
        tell(ms / 1000, failed)
        if (!isJob) return
        this.#disk?.expire()
        if (!failed) this.lastSuccess.set(operation, Date.now() / 1000)
      }
      this.#detachers.push(observe(store, operation, observer))
    }
  }

  /** The counter's value for each of its operations. */
  totals({ field, operations }: Total): [MeasuredOperation, number][] {
    const all = this.#store.metrics()
    return operations.map((operation) => [operation, all[operation][field]])
  }

  async diskUsage(): Promise<number | undefined> {
    return this.#disk?.read()
  }

  detach(): void {
    for (const detach of this.#detachers) detach()
    this.#disk?.stop()
  }
}
