import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { IOError, MountDatastore, RetryDatastore, check, exclusive, gc, scrub } from 'cairnstore'
import { expect, onTestFinished, vi } from 'vitest'
import { bytes, contents, latch, text } from '../../support/values.js'

export const put = (key, value = key) => ({ type: 'put' as const, key, value: bytes(value) })
export const puts = (count) => Array.from({ length: count }, (_, n) => put(`/${String(n).padStart(6, '0')}`))
export const failure = (promise) =>
  promise.then(
    () => expect.unreachable('it resolved'),
    (error) => error,
  )
export const until = (condition) => vi.waitUntil(condition, { timeout: 100_000, interval: 20 })

/** The store, closed when the running test ends. */
export function closing(store) {
  onTestFinished(() => store.close())
  return store
}

/** Resolves once the process says that it is ready. */
export async function startWorker(task, name, options) {
  const program = fileURLToPath(new URL('worker.js', import.meta.url))
  const child = spawn(process.execPath, ['--no-warnings', program, task, name, JSON.stringify(options)], {
    stdio: ['pipe', 'pipe', 'inherit'],
  })
  const exited = once(child, 'exit')
  const kill = () => (child.kill('SIGKILL'), exited)
  onTestFinished(async () => void (await kill()))
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]()
  expect((await lines.next()).value).toBe('ready')
  const finish = async () => {
    child.stdin.end()
    const { value } = await lines.next()
    expect(await exited).toEqual([0, null])
    return JSON.parse(value)
  }
  return { kill, finish }
}

/** Four processes create the store, write to it and run `gc`, all at once. */
export async function shareAmongFour(store, options) {
  const names = ['a', 'b', 'c', 'd']
  const workers = await Promise.all(names.map((name) => startWorker('share', name, options)))
  const spans = (await Promise.all(workers.map((worker) => worker.finish()))).flat().sort((a, b) => a[0] - b[0])
  expect(spans).toHaveLength(16)
  for (const [index, [start]] of spans.slice(1).entries()) expect(start).toBeGreaterThan(spans[index][1])
  for (const name of names) {
    const written = Array.from({ length: options.writes }, (_, n) => [`/${name}/${n}`, `${name} ${n}`])
    expect(await contents(store, { prefix: name })).toEqual(Object.fromEntries(written))
  }
}

/** Two processes count. Gives the codes of the transactions that failed. */
export async function countInTwo(options) {
  const workers = await Promise.all(['a', 'b'].map((name) => startWorker('count', name, options)))
  return (await Promise.all(workers.map((worker) => worker.finish()))).flat()
}

export async function takeTurnsAtExclusive(create, options) {
  const [store, other] = [closing(create()), closing(create())]
  await countInTwo({ ...options, writes: 3 })
  expect(text(await store.get('/turns'))).toBe('6')

  const [entered, leave] = [latch(), latch()]
  const inside = exclusive(store, async (given) => {
    const report = await gc(store, given)
    entered.open()
    await leave.opened
    return report
  })
  await Promise.race([entered.opened, inside])
  const [signal, fn] = [AbortSignal.timeout(300), vi.fn()]
  const waited = await exclusive(other, fn, { signal }).catch((error) => error)
  await other.put('/plain', bytes('goes on'))
  leave.open()
  expect([waited, fn.mock.calls, (await inside).ran.length]).toEqual([signal.reason, [], 1])

  // Two instances on the same data need the lock once.
  expect(await exclusive(new MountDatastore({ '/a': store, '/b': other }), () => 'ran')).toBe('ran')
}

export async function outliveKilledHolder(store, options) {
  await store.put('/a', bytes('1'))
  const holder = await startWorker('hang', 'holder', options)
  const signal = AbortSignal.timeout(500)
  expect(await gc(store, { signal }).catch((error) => error)).toBe(signal.reason)
  await store.put('/b', bytes('2'))
  const waiting = gc(store)
  await holder.kill()
  expect((await waiting).ran).toHaveLength(1)
}

/** Calls go on through a restart, on a bare store and on one under `RetryDatastore`. */
export async function restartUnderLoad(server, create, crash) {
  const bare = closing(create())
  const retrying = closing(new RetryDatastore(create(), { attempts: Infinity, minDelayMs: 20, maxDelayMs: 500 }))
  await Promise.all([bare.open(), retrying.open()])
  const loads = [bare, bare, bare, retrying].map((store) => ({ store, acknowledged: new Map(), errors: [] as Error[] }))
  let running = true
  const ended = loads.map(async ({ store, acknowledged, errors }, id) => {
    for (let n = 0; running; n++) {
      const [key, value] = [`/${id}/${n}`, `value ${n}`]
      try {
        await store.put(key, bytes(value))
        acknowledged.set(key, value)
        const [earliest] = acknowledged
        expect(text(await store.get(earliest[0]))).toBe(earliest[1])
        expect(await store.has(key)).toBe(true)
        expect(await store.queryKeys({ gte: key, limit: 1 }).toArray()).toEqual([key])
      } catch (error) {
        errors.push(error as Error)
        await sleep(50)
      }
    }
  })
  const progress = () => {
    const before = loads.map(({ acknowledged }) => acknowledged.size)
    return until(() => loads.every(({ acknowledged }, id) => acknowledged.size >= before[id] + 10))
  }
  try {
    await progress()
    await server.restart({ crash, whileDown: () => until(() => loads[0].errors.length > 0) })
    await progress()
  } finally {
    running = false
    await Promise.all(ended)
  }

  for (const [id, { store, acknowledged, errors }] of loads.entries()) {
    expect(errors.filter((error) => store === retrying || !(error instanceof IOError && error.transient))).toEqual([])
    expect(await contents(store, { prefix: `/${id}` })).toMatchObject(Object.fromEntries(acknowledged))
  }
  await check(bare)
  await scrub(bare)
}
