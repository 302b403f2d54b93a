import {
  AggregationTemporality,
  InMemoryMetricExporter,
  MeterProvider,
  PeriodicExportingMetricReader,
} from '@opentelemetry/sdk-metrics'
import { MeasureDatastore } from 'cairnstore'
import { exportToOpenTelemetry } from 'cairnstore/opentelemetry'
import { exportToPrometheus } from 'cairnstore/prometheus'
import { Registry } from 'prom-client'
import { expect, onTestFinished, test } from 'vitest'
import { HOUR, catchUp, clockAt, journaled, repositoryIn } from '../../backup/test/repository/support.js'

/** Each starts an export, and gives what collects the time of the last backup and the lag. */
const EXPORTERS = {
  Prometheus(store, repository) {
    const registry = new Registry()
    exportToPrometheus(store, { registry, repository })
    return async () => {
      const scraped = await registry.metrics()
      return ['last_success_timestamp', 'lag'].map((name) =>
        Number(scraped.match(`cairnstore_backup_${name}_seconds{store="main"} (.*)`)[1]),
      )
    }
  },
  OpenTelemetry(store, repository) {
    const exporter = new InMemoryMetricExporter(AggregationTemporality.CUMULATIVE)
    const meterProvider = new MeterProvider({ readers: [new PeriodicExportingMetricReader({ exporter })] })
    onTestFinished(() => meterProvider.shutdown())
    exportToOpenTelemetry(store, { meterProvider, repository })
    return async () => {
      await meterProvider.forceFlush()
      const { metrics } = exporter.getMetrics().at(-1).scopeMetrics[0]
      return ['last_success', 'lag'].map(
        (name) => metrics.find(({ descriptor }) => descriptor.name === `cairnstore.backup.${name}`).dataPoints[0].value,
      )
    }
  },
}

test.each(Object.entries(EXPORTERS))(
  '%s gets the last backup and the lag, which grows while the repository is down',
  async (_, start) => {
    const pass = clockAt()
    const { repository, disk } = repositoryIn()
    const store = new MeasureDatastore(journaled(), { name: 'main' })
    const collect = start(store, repository)
    const backedUp = Date.now() / 1000
    expect(await collect()).toEqual([0, backedUp])
    await catchUp(repository, store)
    pass(HOUR)
    expect(await collect()).toEqual([backedUp, 3600])
    await catchUp(repository, store)
    expect(await collect()).toEqual([backedUp, 0])
    disk.fail()
    pass(2000)
    expect(await collect()).toEqual([backedUp, 2])
    expect(() => start(store, {})).toThrow('repository must be a BackupRepository')
  },
)
