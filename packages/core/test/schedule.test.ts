import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { ClosedError, MeasureDatastore, scheduleMaintenance } from 'cairnstore'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { latch, settle } from '../../../test/support/values.js'
import { JobDatastore } from './stores.js'

const DAY = 86_400_000

beforeEach(() => void vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'performance'] }))
afterEach(() => void vi.useRealTimers())

/** A store whose jobs note when they start, and then do what `work` says. */
function maintained() {
  const since = performance.now()
  const store = new JobDatastore((options, _store, job) => {
    store.started.push(`${job} ${performance.now() - since}`)
    return store.work?.(job, options)
  })
  return Object.assign(store, { started: [], online: ['check', 'scrub', 'gc'] })
}

function scheduled(options, store = maintained()) {
  const runs = []
  const schedule = scheduleMaintenance(store, { onResult: (run) => runs.push(run), ...options })
  return { store, runs, schedule }
}

const pass = (ms) => vi.advanceTimersByTimeAsync(ms)
const untilAborted = (_job, { signal }) => new Promise((_, reject) => signal.addEventListener('abort', reject))

test('runs each job at its own interval and reports each run', async () => {
  const { store, runs } = scheduled({ gcEveryMs: 100, scrubEveryMs: 250 })
  store.work = (job) => (job === 'gc' ? { freedBytes: 7 } : {})
  await pass(399)
  expect(store.started).toEqual(['gc 100', 'gc 200', 'scrub 250', 'gc 300'])
  expect(runs.map(({ job, ok, report }) => `${job} ${ok} ${report.freedBytes}`)).toEqual([
    'gc true 7',
    'gc true 7',
    'scrub true 0',
    'gc true 7',
  ])
})

test('immediately runs each job at once, gc last', async () => {
  const { store } = scheduled({ gcEveryMs: DAY, scrubEveryMs: DAY, checkEveryMs: DAY, immediately: true })
  await pass(10)
  expect(store.started.map((each) => each.split(' ')[0])).toEqual(['check', 'scrub', 'gc'])
})

test('a slow job is never overlapped, builds up no backlog, and starves no other', async () => {
  const { store } = scheduled({ gcEveryMs: 10, scrubEveryMs: 50 })
  store.work = () => new Promise((resolve) => setTimeout(resolve, 1000))
  await pass(3500)
  expect(store.started.map((each) => each.split(' ')[0])).toEqual(['gc', 'scrub', 'gc', 'scrub'])
})

test('a failure is reported, with its report, and the schedule goes on', async () => {
  const { store, runs } = scheduled({ scrubEveryMs: 100 })
  const outcomes = [() => ({ findings: [{ message: 'torn', repaired: false }] }), () => Promise.reject(new Error('no'))]
  store.work = () => outcomes.shift()?.()
  await pass(300)
  expect(runs).toMatchObject([
    { ok: false, error: { code: 'ERR_MAINTENANCE' }, report: { findings: [{ message: 'torn' }] } },
    { ok: false, error: { errors: [{ message: 'no' }] } },
    { ok: true },
  ])
})

test('an interval that is too long for one timer does not fire early', async () => {
  const { store } = scheduled({ scrubEveryMs: 60 * DAY })
  await pass(60 * DAY - 1)
  expect(store.started).toEqual([])
  await pass(1)
  expect(store.started).toHaveLength(1)
})

test.each(['stop', 'signal', 'close', 'the close of a parent'])('%s ends it, waiting or running', async (way) => {
  for (const ms of [50, 100]) {
    const controller = new AbortController()
    const { store, runs, schedule } = scheduled({ gcEveryMs: 100, signal: controller.signal })
    const parent = new MeasureDatastore(store)
    await parent.open()
    store.work = untilAborted
    await pass(ms)
    if (way === 'signal') controller.abort()
    else await (way === 'stop' ? schedule.stop() : (way === 'close' ? store : parent).close())
    await store.open()
    await pass(1000)
    expect({ started: store.started.length, runs, timers: vi.getTimerCount() }).toEqual({
      started: ms === 100 ? 1 : 0,
      runs: [],
      timers: 0,
    })
  }
})

test('stop waits for the running job', async () => {
  const { store, schedule } = scheduled({ gcEveryMs: 100 })
  const job = latch()
  store.work = () => job.opened
  await pass(100)
  const stopped = vi.fn()
  const stopping = schedule.stop().then(stopped)
  await settle()
  expect(stopped).not.toHaveBeenCalled()
  job.open()
  await stopping
})

test('the callback may close the store', async () => {
  const closed = latch()
  const { store } = scheduled({ gcEveryMs: 100, onResult: () => store.close().then(closed.open) })
  await pass(1000)
  await closed.opened
  expect(store.started).toEqual(['gc 100'])
})

test('a store that was closed already, or a closed hand-written one, is reported once', async () => {
  const closed = maintained()
  await closed.close()
  const methods = ['open', 'close', 'get', 'getMany', 'has', 'put', 'delete', 'batch', 'sync', 'scan', 'gc']
  const refuse = () => Promise.reject(new ClosedError('closed'))
  const handWritten = { traits: closed.traits, ...Object.fromEntries(methods.map((name) => [name, refuse])) }
  for (const store of [closed, handWritten]) {
    const { runs } = scheduled({ gcEveryMs: 100 }, store)
    await pass(1000)
    expect(runs).toMatchObject([{ ok: false }])
  }
})

test.each([
  ...[0, -1, NaN, Infinity, '1h', null].map((gcEveryMs) => [{ gcEveryMs }, /gcEveryMs must be/]),
  [{}, /Give gcEveryMs/],
  [{ gcEveryMs: 1, scrubEvery: 1 }, /no option "scrubEvery"/],
  [{ gcEveryMs: 1, onResult: undefined }, /onResult must be/],
])('refuses %o', (options, message) => {
  expect(() => scheduled(options)).toThrow(message)
  expect(vi.getTimerCount()).toBe(0)
})

test('does not keep the process alive, and outlives a callback that throws', async () => {
  vi.useRealTimers()
  const program = `
    import { scheduleMaintenance } from 'cairnstore'
    import { MemoryDatastore } from 'cairnstore/level'
    const app = setInterval(() => {}, 1000)
    let thrown = 0
    process.on('unhandledRejection', () => ++thrown === 2 && (console.log('twice'), clearInterval(app)))
    scheduleMaintenance(new MemoryDatastore(), { gcEveryMs: 20, onResult() { throw new Error('no') } })`
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', program], {
    timeout: 60_000,
  })
  expect(stdout).toBe('twice\n')
})
