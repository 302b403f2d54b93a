import {
  type Datastore,
  InvalidArgumentError,
  MeasureDatastore,
  type MeasuredOperation,
  type WrappingDatastore,
  findCapability,
  isPersistentDatastore,
  observe,
} from '#core'
import { checkObject, checkType, declarationsOf, quote } from '#kit'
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

/** What is exported under one name. */
export interface Subject {
  name: string
  /** Whose disk use it is. */
  store: Datastore
  /** Asked at each collection, since a shared store builds its stack anew each time that it holds it. */
  measure(): MeasureDatastore | undefined
}

/** Exports each outermost `MeasureDatastore` of the stack or, if it has none, its disk use alone. */
export function exportEach(store: Datastore, exportOne: (subject: Subject) => () => void): MetricsExport {
  const measures = measuresIn(store)
  if (measures.length === 0 && findCapability(store, isPersistentDatastore).length === 0) {
    throw new InvalidArgumentError('The stack has no figures to export. Wrap it in a MeasureDatastore.')
  }
  const stops: (() => void)[] = []
  const stop = (): void => stops.splice(0).forEach((each) => each())
  try {
    for (const [index, own] of (measures[0] ? measures : [undefined]).entries()) {
      const measure = (): MeasureDatastore | undefined => measuresIn(store)[index]
      stops.push(exportOne({ name: own?.name ?? 'default', store: own && measures[1] ? own : store, measure }))
    }
  } catch (error) {
    stop()
    throw error
  }
  return { stop, [Symbol.dispose]: stop }
}

function measuresIn(store: Datastore): MeasureDatastore[] {
  if (store instanceof MeasureDatastore) return [store]
  const local = declarationsOf(store).remote?.local()
  return [...new Set((local ? [local] : ((store as Partial<WrappingDatastore>).children ?? [])).flatMap(measuresIn))]
}

/** Throws unless the store can be exported beside these others. */
export function checkExportable(store: Subject, options: ExportOptions, others: Iterable<ExportedStore>): void {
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
  readonly #subject: Subject
  readonly #observerOf: (operation: MeasuredOperation) => Observer
  readonly #disk: DiskUsageReader | undefined
  readonly #detachers: (() => void)[] = []
  #measure: MeasureDatastore | undefined

  constructor(subject: Subject, options: ExportOptions, observerOf: (operation: MeasuredOperation) => Observer) {
    this.name = subject.name
    this.#subject = subject
    this.#observerOf = observerOf
    this.#disk = options.diskUsage === false ? undefined : new DiskUsageReader(subject.store)
    this.#attach()
  }

  #attach(): MeasureDatastore | undefined {
    const store = this.#subject.measure()
    if (!store || store === this.#measure) return store
    for (const detach of this.#detachers.splice(0)) detach()
    for (const operation of [...OPERATIONS.call, ...OPERATIONS.job]) {
      const tell = this.#observerOf(operation)
      const isJob = kindOfOperation(operation) === 'job'
      const observer = (ms: number, failed: boolean): void => {
        tell(ms / 1000, failed)
        if (!isJob) return
        this.#disk?.expire()
        if (!failed) this.lastSuccess.set(operation, Date.now() / 1000)
      }
      this.#detachers.push(observe(store, operation, observer))
    }
    return (this.#measure = store)
  }

  /** The counter's value for each of its operations. */
  totals({ field, operations }: Total): [MeasuredOperation, number][] {
    const all = this.#attach()?.metrics()
    return all ? operations.map((operation) => [operation, all[operation][field]]) : []
  }

  async diskUsage(): Promise<number | undefined> {
    return this.#disk?.read()
  }

  detach(): void {
    for (const detach of this.#detachers) detach()
    this.#disk?.stop()
  }
}
