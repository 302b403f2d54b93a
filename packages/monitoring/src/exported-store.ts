import {
  type Datastore,
  InvalidArgumentError,
  MeasureDatastore,
  type MeasuredOperation,
  type WrappingDatastore,
  diskUsage,
  findCapability,
  isPersistentDatastore,
  observe,
} from '#core'
import { asMaintenance, checkObject, checkType, declarationsOf, invalid, lifecycleOf, quote } from '#kit'
import type { BackupRepository, Listing } from '#repository'
import { OPERATIONS, type Total, kindOfOperation } from './figures.js'
import { SlowFigure } from './slow-figure.js'

/** What both exporters take. */
export interface ExportOptions {
  /** False: leave out disk use, which on S3 means listing the whole bucket. Default: true. */
  diskUsage?: boolean | undefined
  /** Also export the time of this repository's last backup, and how far it is behind, whichever process fills it. */
  repository?: Pick<BackupRepository, 'list'> | undefined
}

/** The lag is computed from the last listing, so a listing must not be reused long enough to set off an alert. */
const MAX_LISTING_AGE_MS = 60_000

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
  const { repository } = options
  if (repository !== undefined && typeof repository?.list !== 'function')
    throw invalid('repository', 'a BackupRepository', repository)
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
  readonly #disk: SlowFigure<number> | undefined
  readonly #listing: SlowFigure<Listing> | undefined
  readonly #detachers: (() => void)[] = []
  #measure: MeasureDatastore | undefined

  constructor(subject: Subject, options: ExportOptions, observerOf: (operation: MeasuredOperation) => Observer) {
    this.name = subject.name
    this.#subject = subject
    this.#observerOf = observerOf
    this.#disk =
      options.diskUsage === false ? undefined : new SlowFigure((signal) => measureDisk(subject.store, signal))
    const { repository } = options
    // While the repository is down, the last listing stands, and so the lag grows.
    this.#listing =
      repository &&
      new SlowFigure<Listing>((signal, before) => repository.list({ signal }).catch(() => before), MAX_LISTING_AGE_MS)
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

  /** `undefined` if the store is not open, is not on a disk, or cannot be measured. */
  async diskUsage(): Promise<number | undefined> {
    const { store } = this.#subject
    // A collection must not be what opens, or creates, a store.
    if (!lifecycleOf(store)?.isOpen || findCapability(store, isPersistentDatastore).length === 0) return undefined
    return this.#disk?.read()
  }

  /** In seconds. With no backup to be seen, both count from 1970, so that an alert on either fires. */
  async backups(): Promise<{ lastSuccess: number; lag: number } | undefined> {
    if (!this.#listing) return undefined
    const listing = await this.#listing.read()
    const [backup, moment] = [listing?.backups.at(-1)?.time ?? 0, listing?.spans.at(-1)?.to ?? 0]
    return { lastSuccess: Number(backup) / 1000, lag: Math.max(Date.now() - Number(moment), 0) / 1000 }
  }

  detach(): void {
    for (const detach of this.#detachers) detach()
    this.#disk?.stop()
    this.#listing?.stop()
  }
}

/** Measures disk use as maintenance work, so that the store's `close` aborts it. */
function measureDisk(store: Datastore, stopped: AbortSignal): Promise<number | undefined> {
  return asMaintenance([store], [stopped], (signal) => diskUsage(store, { signal })).catch(() => undefined)
}
