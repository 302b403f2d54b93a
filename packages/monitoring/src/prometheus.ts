/**
 * Exports the figures of a `MeasureDatastore` to prom-client.
 * @module cairnstore/prometheus
 */

import { Counter, Gauge, Histogram, type Registry, type RegistryContentType, register } from 'prom-client'
import { type Datastore, InvalidArgumentError } from '#core'
import { checkObject, invalid } from '#kit'
import {
  type ExportOptions,
  ExportedStore,
  type MetricsExport,
  type Subject,
  checkExportable,
  exportEach,
} from './exported-store.js'
import {
  BACKUPS,
  DISK_USAGE,
  DURATIONS,
  type Kind,
  LAST_SUCCESS,
  OPERATIONS,
  TOTALS,
  kindOfOperation,
} from './figures.js'

export type { ExportOptions, MetricsExport }

/** Options of `exportToPrometheus`. */
export interface PrometheusOptions extends ExportOptions {
  /** Default: prom-client's global registry. */
  registry?: Registry<RegistryContentType> | undefined
}

const NAMES = {
  calls: 'cairnstore_operations_total',
  callErrors: 'cairnstore_operation_errors_total',
  callBytes: 'cairnstore_operation_bytes_total',
  call: 'cairnstore_operation_duration_seconds',
  runs: 'cairnstore_maintenance_runs_total',
  runErrors: 'cairnstore_maintenance_errors_total',
  freedBytes: 'cairnstore_maintenance_freed_bytes_total',
  job: 'cairnstore_maintenance_duration_seconds',
  lastSuccess: 'cairnstore_maintenance_last_success_timestamp_seconds',
  diskUsage: 'cairnstore_disk_usage_bytes',
  lastBackup: 'cairnstore_backup_last_success_timestamp_seconds',
  backupLag: 'cairnstore_backup_lag_seconds',
}

/** Jobs are operations too, since Prometheus keeps the label `job` for itself. */
const LABELS = ['store', 'operation']

const families = new WeakMap<object, Family>()

/**
 * Adds the store's figures to a registry, with its name as the label `store`. Stores with different names can share
 * a registry. It takes any stack, such as `openStore` gives, and finds the `MeasureDatastore` in it.
 */
export function exportToPrometheus(store: Datastore, options: PrometheusOptions = {}): MetricsExport {
  checkObject('options', options)
  if ('getSingleMetric' in options) throw new InvalidArgumentError('Pass the registry as an option: { registry }.')
  const registry = (options.registry ?? register) as Registry
  if (typeof registry.getSingleMetric !== 'function') throw invalid('registry', 'a prom-client Registry', registry)
  return exportEach(store, (subject) => {
    const known = families.get(registry)
    const current = known?.isRegistered() ? known : undefined
    checkExportable(subject, options, current?.stores ?? [])
    const family = current ?? new Family(registry)
    families.set(registry, family)
    return family.add(subject, options)
  })
}

/** Our metrics in one registry. */
class Family {
  readonly stores = new Set<ExportedStore>()
  readonly #registry: Registry
  readonly #durations: Record<Kind, Histogram>

  constructor(registry: Registry) {
    const taken = Object.values(NAMES).find((name) => registry.getSingleMetric(name))
    if (taken) throw new InvalidArgumentError(`The registry has another metric named ${taken}. Use another registry.`)
    this.#registry = registry
    const { stores } = this
    const common = { labelNames: LABELS, registers: [registry] }

    for (const id of Object.keys(TOTALS) as (keyof typeof TOTALS)[]) {
      new Counter({
        ...common,
        name: NAMES[id],
        help: TOTALS[id].description,
        collect() {
          // A counter cannot be set, and the store keeps the totals.
          this.reset()
          for (const each of stores) {
            for (const [operation, value] of each.totals(TOTALS[id])) this.inc({ store: each.name, operation }, value)
          }
        },
      })
    }
    const histogram = (kind: Kind): Histogram =>
      new Histogram({
        ...common,
        name: NAMES[kind],
        help: DURATIONS[kind].description,
        buckets: DURATIONS[kind].buckets,
      })
    this.#durations = { call: histogram('call'), job: histogram('job') }

    new Gauge({
      ...common,
      name: NAMES.lastSuccess,
      help: LAST_SUCCESS,
      collect() {
        this.reset()
        for (const each of stores) {
          for (const [operation, seconds] of each.lastSuccess) this.set({ store: each.name, operation }, seconds)
        }
      },
    })
    const gauge = (name: string, help: string, read: (store: ExportedStore) => Promise<number | undefined>): Gauge =>
      new Gauge({
        ...common,
        labelNames: ['store'],
        name,
        help,
        async collect() {
          const figures = await Promise.all([...stores].map(async (each) => [each.name, await read(each)] as const))
          this.reset()
          for (const [store, value] of figures) if (value !== undefined) this.set({ store }, value)
        },
      })
    gauge(NAMES.diskUsage, DISK_USAGE, (each) => each.diskUsage())
    gauge(NAMES.lastBackup, BACKUPS.lastSuccess, async (each) => (await each.backups())?.lastSuccess)
    gauge(NAMES.backupLag, BACKUPS.lag, async (each) => (await each.backups())?.lag)
  }

  /** False once the last store has left, or the app has cleared the registry. */
  isRegistered(): boolean {
    return this.#registry.getSingleMetric(NAMES.call) === this.#durations.call
  }

  /** Returns the function that takes the store out again. */
  add(store: Subject, options: ExportOptions): () => void {
    const exported = new ExportedStore(store, options, (operation) => {
      const histogram = this.#durations[kindOfOperation(operation)]
      const labels = { store: store.name, operation }
      return (seconds) => histogram.observe(labels, seconds)
    })
    this.stores.add(exported)
    return () => {
      if (!this.stores.delete(exported)) return
      exported.detach()
      for (const kind of ['call', 'job'] as const) {
        for (const operation of OPERATIONS[kind]) this.#durations[kind].remove({ store: store.name, operation })
      }
      if (this.stores.size > 0 || !this.isRegistered()) return
      for (const name of Object.values(NAMES)) this.#registry.removeSingleMetric(name)
    }
  }
}
