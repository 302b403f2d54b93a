import { metrics } from '@opentelemetry/api'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import { MemoryDatastore } from 'cairnstore/level'
import { exportToOpenTelemetry } from 'cairnstore/opentelemetry'
import { expect, onTestFinished, test } from 'vitest'
import { measured, work } from './workload.js'

class Reader extends MetricReader {
  async onForceFlush() {}
  async onShutdown() {}

  /** Each point, under its metric's name and unit and its attributes' values. A histogram gives its count. */
  async points() {
    const { resourceMetrics, errors } = await this.collect()
    expect(errors).toEqual([])
    const entries = resourceMetrics.scopeMetrics
      .flatMap((scope) => scope.metrics)
      .flatMap(({ descriptor: { name, unit }, dataPoints }) =>
        dataPoints.map(({ attributes, value }) => [
          [name, unit, ...Object.values(attributes)].join(' '),
          value.count ?? value,
        ]),
      )
    return Object.fromEntries(entries)
  }
}

function sdk() {
  const reader = new Reader()
  return { reader, meterProvider: new MeterProvider({ readers: [reader] }) }
}

test('a reader shows a known workload, however often it collects', async () => {
  const { reader, meterProvider } = sdk()
  const store = measured('main')
  exportToOpenTelemetry(store, { meterProvider })
  await work(store)
  await reader.points()
  expect(await reader.points()).toMatchObject({
    'cairnstore.operations {operation} main put': 4,
    'cairnstore.operations {operation} main get': 2,
    'cairnstore.operation.errors {error} main put': 1,
    'cairnstore.operation.io By main put': 30,
    'cairnstore.operation.io By main get': 10,
    'cairnstore.operation.duration s main put': 3,
    'cairnstore.operation.duration s main put _OTHER': 1,
    'cairnstore.maintenance.runs {run} main gc': 2,
    'cairnstore.maintenance.errors {error} main scrub': 1,
    'cairnstore.maintenance.freed By main gc': 1000,
    'cairnstore.maintenance.duration s main gc': 2,
    'cairnstore.maintenance.last_success s main gc': expect.any(Number),
    'cairnstore.disk.usage By main': 1234,
  })
})

test('stores share a provider, and one that has stopped counts no further', async () => {
  const { reader, meterProvider } = sdk()
  const stores = [measured('first'), measured('second')]
  const [first] = stores.map((store) => exportToOpenTelemetry(store, { meterProvider }))
  expect(() => exportToOpenTelemetry(measured('first'), { meterProvider })).toThrow('exported there already')
  for (const store of stores) await store.has('/a')
  await reader.points()
  first.stop()
  for (const store of stores) await store.has('/a')
  const points = await reader.points()
  expect(points['cairnstore.operations {operation} first has']).not.toBe(2)
  expect(points).toMatchObject({
    'cairnstore.operation.duration s first has': 1,
    'cairnstore.operation.duration s second has': 2,
    'cairnstore.operations {operation} second has': 2,
  })
  exportToOpenTelemetry(measured('first'), { meterProvider })
})

test('uses the global provider', async () => {
  const { reader, meterProvider } = sdk()
  metrics.setGlobalMeterProvider(meterProvider)
  onTestFinished(() => metrics.disable())
  const store = measured()
  exportToOpenTelemetry(store)
  await store.has('/a')
  expect(await reader.points()).toMatchObject({ 'cairnstore.operations {operation} default has': 1 })
})

test('refuses bad input', () => {
  expect(() => exportToOpenTelemetry(new MemoryDatastore())).toThrow('no figures to export')
  expect(() => exportToOpenTelemetry(measured(), { meterProvider: {} })).toThrow('meterProvider must be')
  expect(() => exportToOpenTelemetry(measured(), sdk().meterProvider)).toThrow('{ meterProvider }')
})
