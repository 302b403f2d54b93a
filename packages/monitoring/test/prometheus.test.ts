import { writeFileSync } from 'node:fs'
import { MeasureDatastore, gc } from 'cairnstore'
import { initStore, openStore } from 'cairnstore/config'
import { MemoryDatastore } from 'cairnstore/level'
import { exportToPrometheus } from 'cairnstore/prometheus'
import { Gauge, Registry, register } from 'prom-client'
import { expect, onTestFinished, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, latch } from '../../../test/support/values.js'
import { measured, work } from './workload.js'

const DISK = 'cairnstore_disk_usage_bytes{store="default"}'

/** The samples of a scrape. */
async function scrape(registry) {
  const samples = [...(await registry.metrics()).matchAll(/^(cairnstore.*) (\S+)$/gm)]
  return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]))
}

function exported(store = measured(), options = {}) {
  const registry = new Registry()
  return { store, registry, ...exportToPrometheus(store, { registry, ...options }) }
}

test.each([Registry.PROMETHEUS_CONTENT_TYPE, Registry.OPENMETRICS_CONTENT_TYPE])(
  'a scrape as %s shows a known workload, however often it is made',
  async (contentType) => {
    const { store, registry } = exported()
    registry.setContentType(contentType)
    const start = Date.now() / 1000
    await work(store)
    const of = (name, operation) => `cairnstore_${name}{store="default",operation="${operation}"}`
    await scrape(registry)
    const samples = await scrape(registry)
    expect(samples).toMatchObject({
      [of('operations_total', 'put')]: 4,
      [of('operations_total', 'get')]: 2,
      [of('operations_total', 'delete')]: 0,
      [of('operation_errors_total', 'put')]: 1,
      [of('operation_errors_total', 'get')]: 0,
      [of('operation_bytes_total', 'put')]: 30,
      [of('operation_bytes_total', 'get')]: 10,
      [of('operation_bytes_total', 'scan')]: 30,
      [of('operation_duration_seconds_count', 'put')]: 4,
      [of('maintenance_runs_total', 'gc')]: 2,
      [of('maintenance_errors_total', 'gc')]: 0,
      [of('maintenance_errors_total', 'scrub')]: 1,
      [of('maintenance_freed_bytes_total', 'gc')]: 1000,
      [of('maintenance_duration_seconds_count', 'gc')]: 2,
      [DISK]: 1234,
    })
    expect(samples[of('operation_duration_seconds_sum', 'scan')]).toBe(store.metrics().scan.latency.max / 1000)
    expect(samples[of('maintenance_last_success_timestamp_seconds', 'gc')]).toBeGreaterThanOrEqual(start)
    expect(samples[of('maintenance_last_success_timestamp_seconds', 'scrub')]).toBeUndefined()
  },
)

test('stores share a registry, and each leaves nothing behind when it stops', async () => {
  const first = exported(measured('first'))
  const { registry } = first
  const store = measured('a "b"\n\\')
  const second = exportToPrometheus(store, { registry })
  expect(() => exportToPrometheus(measured('first'), { registry })).toThrow('"first" is exported there already')
  await work(first.store)
  await store.has('/a')
  expect(await scrape(registry)).toMatchObject({
    'cairnstore_operations_total{store="first",operation="has"}': 0,
    [String.raw`cairnstore_operations_total{store="a \"b\"\n\\",operation="has"}`]: 1,
  })

  first.stop()
  await work(first.store)
  expect(await registry.metrics()).not.toContain('first')
  second.stop()
  expect(registry.getMetricsAsArray()).toEqual([])

  exportToPrometheus(first.store, { registry })
  first.stop()
  expect(await scrape(registry)).toMatchObject({ 'cairnstore_operations_total{store="first",operation="put"}': 8 })
})

test('uses the global registry, also after it was cleared', async () => {
  onTestFinished(() => register.clear())
  const before = exportToPrometheus(measured())
  register.clear()
  exportToPrometheus(measured())
  before.stop()
  expect(await scrape(register)).toMatchObject({ 'cairnstore_operations_total{store="default",operation="put"}': 0 })
})

test('refuses bad input and changes nothing', () => {
  const registry = new Registry()
  expect(() => exportToPrometheus(new MemoryDatastore(), { registry })).toThrow('no figures to export')
  expect(() => exportToPrometheus(measured(), { registry: {} })).toThrow('registry must be')
  expect(() => exportToPrometheus(measured(), registry)).toThrow('{ registry }')
  new Gauge({ name: 'cairnstore_disk_usage_bytes', help: 'Taken.', registers: [registry] })
  expect(() => exportToPrometheus(measured(), { registry })).toThrow('another metric')
  expect(registry.getMetricsAsArray()).toHaveLength(1)
})

test('disk use is left out for a store that is not open, fails, has none, or is told so', async () => {
  const { store, registry } = exported()
  expect((await scrape(registry))[DISK]).toBeUndefined()
  await store.open()
  expect((await scrape(registry))[DISK]).toBe(1234)
  await store.close()
  expect((await scrape(registry))[DISK]).toBeUndefined()

  const failing = exported()
  failing.store.child.size = () => Promise.reject(new Error('no disk'))
  const others = [
    failing,
    exported(new MeasureDatastore(new MemoryDatastore())),
    exported(measured(), { diskUsage: false }),
  ]
  for (const other of others) {
    await other.store.open()
    expect((await scrape(other.registry))[DISK]).toBeUndefined()
  }
})

test('a costly measurement is reused until it is old or a job has run', async () => {
  vi.useFakeTimers({ toFake: ['performance'] })
  onTestFinished(() => void vi.useRealTimers())
  const { store, registry } = exported()
  await store.open()
  let measurements = 0
  store.child.size = async () => (vi.advanceTimersByTime(1000), ++measurements)
  expect((await scrape(registry))[DISK]).toBe(1)
  vi.advanceTimersByTime(49_000)
  expect((await scrape(registry))[DISK]).toBe(1)
  vi.advanceTimersByTime(1000)
  expect((await scrape(registry))[DISK]).toBe(2)
  await gc(store)
  expect((await scrape(registry))[DISK]).toBe(3)

  // A job that ends during a measurement outdates that one too.
  const { size } = store.child
  store.child.size = () => gc(store).then(size)
  await gc(store)
  expect((await scrape(registry))[DISK]).toBe(4)
  expect((await scrape(registry))[DISK]).toBe(5)
})

test('a measurement that hangs holds up neither the scrape nor close', async () => {
  const { store, registry } = exported()
  await store.open()
  await scrape(registry)
  const aborted = latch()
  store.child.size = ({ signal }) => (signal.addEventListener('abort', aborted.open), aborted.opened)
  await gc(store)
  expect((await scrape(registry))[DISK]).toBe(1234)
  await store.close()
})

const putsOf = (name) => `cairnstore_operations_total{store="${name}",operation="put"}`
const measureOf = (name) => ({ type: 'measure', name, child: { type: 'level', path: name } })

async function folderWith(spec?) {
  const folder = tempFolder()
  if (spec) writeFileSync(`${folder}/cairnstore.json`, JSON.stringify({ version: 1, ...spec }))
  await initStore(folder)
  return folder
}

test("a shared store's calls are counted once, by whichever process holds it", async () => {
  const folder = await folderWith({ shared: true, store: measureOf('default') })
  const [holder, guest] = [exported(await openStore(folder)), exported(await openStore(folder))]
  onTestFinished(() => guest.store.close())
  await Promise.all([holder, guest].map(({ store }) => store.put('/a', bytes('1'))))
  expect(await scrape(holder.registry)).toMatchObject({ [putsOf('default')]: 2 })
  expect(await scrape(guest.registry)).toMatchObject({ [putsOf('default')]: 0, [DISK]: expect.any(Number) })
  await holder.store.close()
  await guest.store.put('/b', bytes('1'))
  expect(await scrape(guest.registry)).toMatchObject({ [putsOf('default')]: 1 })
})

test('each measure within a stack is exported under its name, and a stack with none gives its disk use', async () => {
  const mounts = ['a', 'b'].map((name) => ({ mountpoint: `/${name}`, ...measureOf(name) }))
  await using two = await openStore(await folderWith({ store: { type: 'mount', mounts } }))
  await using none = await openStore(await folderWith())
  await two.put('/b/k', bytes('1'))
  expect(await scrape(exported(two).registry)).toMatchObject({ [putsOf('a')]: 0, [putsOf('b')]: 1 })
  expect(Object.keys(await scrape(exported(none).registry))).toEqual([DISK])
})
