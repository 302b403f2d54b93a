/**
 * Exports the figures of a `MeasureDatastore` to OpenTelemetry.
 * @module cairnstore/opentelemetry
 */

import {
  type Attributes,
  type BatchObservableCallback,
  type Histogram,
  type Meter,
  type MeterProvider,
  type Observable,
  ValueType,
  metrics,
} from '@opentelemetry/api'
import { type Datastore, InvalidArgumentError, type MeasuredOperation } from '#core'
import { checkObject, invalid } from '#kit'
import {
  type ExportOptions,
  ExportedStore,
  type MetricsExport,
  type Subject,
  checkExportable,
  exportEach,
} from './exported-store.js'
import { BACKUPS, DISK_USAGE, DURATIONS, type Kind, LAST_SUCCESS, TOTALS, kindOfOperation } from './figures.js'

export type { ExportOptions, MetricsExport }

/** Options of `exportToOpenTelemetry`. */
export interface OpenTelemetryOptions extends ExportOptions {
  /** Default: the global one, so start the SDK first. */
  meterProvider?: MeterProvider | undefined
}

const COUNTERS = [
  { total: TOTALS.calls, name: 'cairnstore.operations', unit: '{operation}' },
  { total: TOTALS.callErrors, name: 'cairnstore.operation.errors', unit: '{error}' },
  { total: TOTALS.callBytes, name: 'cairnstore.operation.io', unit: 'By' },
  { total: TOTALS.runs, name: 'cairnstore.maintenance.runs', unit: '{run}' },
  { total: TOTALS.runErrors, name: 'cairnstore.maintenance.errors', unit: '{error}' },
  { total: TOTALS.freedBytes, name: 'cairnstore.maintenance.freed', unit: 'By' },
]
const HISTOGRAMS = { call: 'cairnstore.operation.duration', job: 'cairnstore.maintenance.duration' }

const exportedTo = new WeakMap<MeterProvider, Set<ExportedStore>>()

/**
 * Reports the store's figures through a meter provider, with its name as the attribute `cairnstore.store.name`.
 * Stores with different names can share a provider. It takes any stack, such as `openStore` gives, and finds the `MeasureDatastore` in it.
 */
export function exportToOpenTelemetry(store: Datastore, options: OpenTelemetryOptions = {}): MetricsExport {
  checkObject('options', options)
  if ('getMeter' in options) throw new InvalidArgumentError('Pass the provider as an option: { meterProvider }.')
  const provider = options.meterProvider ?? metrics.getMeterProvider()
  if (typeof provider.getMeter !== 'function') throw invalid('meterProvider', 'a MeterProvider', provider)
  return exportEach(store, (subject) => report(subject, provider, options))
}

/** Returns the function that stops it. */
function report(store: Subject, provider: MeterProvider, options: ExportOptions): () => void {
  const stores = exportedTo.get(provider) ?? new Set()
  checkExportable(store, options, stores)
  const meter = provider.getMeter('cairnstore')

  const ofStore = { 'cairnstore.store.name': store.name }
  const of = (operation: MeasuredOperation): Attributes => ({ ...ofStore, 'cairnstore.operation.name': operation })
  const durations = { call: createHistogram(meter, 'call'), job: createHistogram(meter, 'job') }
  const exported = new ExportedStore(store, options, (operation) => {
    const histogram = durations[kindOfOperation(operation)]
    const attributes = of(operation)
    // The conventions' value for an error that is not told apart from others.
    const ofFailure = { ...attributes, 'error.type': '_OTHER' }
    return (seconds, failed) => histogram.record(seconds, failed ? ofFailure : attributes)
  })

  const valueType = ValueType.INT
  const counters = COUNTERS.map(({ total, name, unit }) => ({
    total,
    counter: meter.createObservableCounter(name, { description: total.description, unit, valueType }),
  }))
  const lastSuccess = meter.createObservableGauge('cairnstore.maintenance.last_success', {
    description: LAST_SUCCESS,
    unit: 's',
  })
  const disk = meter.createObservableUpDownCounter('cairnstore.disk.usage', {
    description: DISK_USAGE,
    unit: 'By',
    valueType,
  })
  const lastBackup = meter.createObservableGauge('cairnstore.backup.last_success', {
    description: BACKUPS.lastSuccess,
    unit: 's',
  })
  const lag = meter.createObservableGauge('cairnstore.backup.lag', { description: BACKUPS.lag, unit: 's' })
  const observables: Observable[] = [...counters.map(({ counter }) => counter), lastSuccess, disk, lastBackup, lag]
  const collect: BatchObservableCallback = async (result) => {
    const [bytes, backups] = await Promise.all([exported.diskUsage(), exported.backups()])
    if (bytes !== undefined) result.observe(disk, bytes, ofStore)
    if (backups) result.observe(lastBackup, backups.lastSuccess, ofStore)
    if (backups) result.observe(lag, backups.lag, ofStore)
    for (const { total, counter } of counters) {
      for (const [operation, value] of exported.totals(total)) result.observe(counter, value, of(operation))
    }
    for (const [operation, seconds] of exported.lastSuccess) result.observe(lastSuccess, seconds, of(operation))
  }
  meter.addBatchObservableCallback(collect, observables)
  exportedTo.set(provider, stores.add(exported))

  return () => {
    stores.delete(exported)
    exported.detach()
    meter.removeBatchObservableCallback(collect, observables)
  }
}

function createHistogram(meter: Meter, kind: Kind): Histogram {
  const { description, buckets } = DURATIONS[kind]
  return meter.createHistogram(HISTOGRAMS[kind], {
    description,
    unit: 's',
    advice: { explicitBucketBoundaries: buckets },
  })
}
