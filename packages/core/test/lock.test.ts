import { describe, expect, test } from 'vitest'
import {
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  WrappingDatastore,
  check,
  exclusive,
  gc,
  scrub,
} from 'cairnstore'
import { currentContext } from '#platform'
import { bytes, latch, settle, text } from '../../../test/support/values.js'
import { JobDatastore, ProbeDatastore, code, handWritten, heldJob, watch } from './stores.js'

describe('two jobs never overlap on one store', () => {
  test.each([[[]], [['check', 'scrub', 'gc']]])(
    'through different stacks, or called directly (online: %j)',
    async (online) => {
      let running = 0
      let most = 0
      const store = new JobDatastore(
        async () => {
          most = Math.max(most, ++running)
          await settle()
          running--
        },
        { online },
      )
      await Promise.all([
        gc(new MeasureDatastore(store)),
        scrub(new NamespaceDatastore(store, '/a')),
        check(store),
        store.gc(),
      ])
      expect(store.runs).toHaveLength(4)
      expect(most).toBe(1)
    },
  )

  test('a queued job can be aborted, and then never runs', async () => {
    const job = heldJob()
    const store = new JobDatastore(job.run)
    const first = gc(store)
    await job.started
    const controller = new AbortController()
    const queued = scrub(store, { signal: controller.signal })
    await settle()
    controller.abort(new Error('not now'))
    await expect(queued).rejects.toThrow('not now')
    job.end()
    await first
    expect(store.runs).toEqual(['gc'])
  })

  test('an aborted job keeps the lock until it has really ended', async () => {
    const { opened, open } = latch()
    const store = new JobDatastore(() => opened, { online: ['gc', 'scrub'] })
    const controller = new AbortController()
    const first = watch(gc(store, { signal: controller.signal }))
    await settle()
    const second = scrub(store)
    controller.abort(new Error('stop'))
    await settle()
    expect(first.settled).toBe(false)
    expect(store.runs).toEqual(['gc'])
    open()
    await expect(first.promise).rejects.toThrow('stop')
    await second
  })
})

describe('a job has its store to itself', () => {
  const stacks = {
    'a back end': (job) => {
      const store = new JobDatastore(job)
      return [store, store]
    },
    'a hand-written store under a wrapper': (job) => {
      const store = handWritten({ gc: job })
      return [new MeasureDatastore(store), store.inner]
    },
    'a hand-written store under a wrapper that calls its child itself': (job) => {
      class Direct extends WrappingDatastore {
        put(...args) {
          return this.children[0].put(...args)
        }
      }
      const store = handWritten({ gc: job })
      return [new Direct(store), store.inner]
    },
    'a wrapper': (job) => {
      class WithJob extends WrappingDatastore {
        gc(options) {
          return job(options)
        }
      }
      const probe = new ProbeDatastore()
      return [new WithJob(probe), probe]
    },
  }

  test.each(Object.entries(stacks))('%s: it waits for calls, and new calls wait for it, in order', async (_, make) => {
    const job = heldJob()
    const started = watch(job.started)
    const [store, probe] = make(job.run)
    await store.open()
    const release = probe.hold()
    const inFlight = store.put('/a', bytes('1'))
    const running = gc(store)
    await settle()
    expect(started.settled).toBe(false)

    const buffer = bytes('2')
    const later = [
      store.put('/b', buffer),
      store.get('/b'),
      store.delete('/b'),
      store.has('/b'),
      store.queryKeys().toArray(),
    ].map(watch)
    buffer.fill(0)
    release()
    await Promise.all([inFlight, job.started])
    await settle()
    expect(later.filter(({ settled }) => settled)).toEqual([])
    job.end()
    await running
    const results = await Promise.all(later.map(({ promise }) => promise))
    expect([text(results[1]), results[3]]).toEqual(['2', false])
  })

  test('other mounts keep working', async () => {
    const job = heldJob()
    const store = new MountDatastore({ '/busy': new JobDatastore(job.run), '/': new ProbeDatastore() })
    const running = gc(store)
    await job.started
    await store.put('/free', bytes('1'))
    expect(await store.has('/free')).toBe(true)
    job.end()
    await running
  })

  test('a call that waits can be aborted, and is then not applied', async () => {
    const job = heldJob()
    const store = new JobDatastore(job.run)
    const running = gc(store)
    await job.started
    const controller = new AbortController()
    const puts = Array.from({ length: 50 }, (_, i) => store.put(`/${i}`, bytes('1'), { signal: controller.signal }))
    controller.abort(new Error('too slow'))
    for (const put of puts) await expect(put).rejects.toThrow('too slow')
    job.end()
    await running
    expect(store.data.size).toBe(0)
  })

  test('a job that throws lets the calls in again', async () => {
    const store = new JobDatastore(() => Promise.reject(new Error('broken')))
    await expect(gc(store)).rejects.toEqual(code('ERR_MAINTENANCE'))
    expect(await store.has('/a')).toBe(false)
  })
})

test('an online job runs beside traffic, which waits only for its exclusive moments', async () => {
  const [beside, quiet, inQuiet] = [latch(), latch(), latch()]
  const store = new JobDatastore(
    async (options, self) => {
      await beside.opened
      await exclusive(
        self,
        async (inner) => {
          await self.put('/own', bytes('1'), inner)
          inQuiet.open()
          await quiet.opened
        },
        options,
      )
    },
    { online: ['gc'] },
  )
  const running = gc(store)
  await settle()
  await store.put('/a', bytes('1'))
  beside.open()
  await inQuiet.opened
  const waiting = watch(store.get('/a'))
  await settle()
  expect(waiting.settled).toBe(false)
  quiet.open()
  await running
  expect(text(await waiting.promise)).toBe('1')
})

describe('a job may call into its own subtree', () => {
  test('its own methods, with or without its options', async () => {
    const store = new JobDatastore(async (options, self) => {
      await self.put('/a', bytes('1'), options)
      await settle()
      await self.put('/b', bytes('2'))
      expect(await self.queryKeys().toArray()).toEqual(['/a', '/b'])
    })
    expect((await gc(new MeasureDatastore(store))).ran).toHaveLength(1)
  })

  test('its options pass the lock from code that does not descend from it', async () => {
    const given = latch()
    const done = latch()
    const store = new JobDatastore((options) => (given.open(options), done.opened))
    const running = gc(store)
    await store.put('/a', bytes('1'), await given.opened)
    done.open()
    await running
    expect(store.data.has('/a')).toBe(true)
  })

  test('and another store, which its first call opens', async () => {
    const other = new MeasureDatastore(new ProbeDatastore())
    expect(await exclusive(new ProbeDatastore(), (options) => other.has('/a', options))).toBe(false)
  })

  test('helpers, whose jobs still take turns', async () => {
    let running = 0
    const child = new JobDatastore(async () => {
      expect(++running).toBe(1)
      await settle()
      running--
    })
    class Parent extends WrappingDatastore {
      async gc(options) {
        await Promise.all([check(this.child), scrub(this.child, options), gc(this, options)])
      }
    }
    await gc(new Parent(child))
    expect(child.runs.sort()).toEqual(['check', 'gc', 'scrub'])
  })

  test('but a lock outside it is refused, so two jobs that want each other both end', async () => {
    const bothRun = latch()
    const job = (other) => async () => {
      await bothRun.opened
      await check(other())
    }
    const a = new JobDatastore(job(() => b))
    const b = new JobDatastore(job(() => a))
    const runs = Promise.allSettled([gc(a), gc(b)])
    await settle()
    bothRun.open()
    for (const run of await runs) expect(run.reason.errors).toEqual([code('ERR_UNSUPPORTED')])
  })

  test('stacks that share stores in opposite orders do not deadlock', async () => {
    const [a, b] = [new JobDatastore(settle), new JobDatastore(settle)]
    const [ab, ba] = [new MountDatastore({ '/1': a, '/2': b }), new MountDatastore({ '/1': b, '/2': a })]
    await Promise.all(
      [ab, ba, ab, ba].flatMap((store) => [exclusive(store, settle), gc(store), store.put('/1/x', bytes('1'))]),
    )
    expect([a.runs.length, b.runs.length]).toEqual([4, 4])
  })

  test('what a job leaves behind, and what the app does in onProgress, is ordinary traffic', async () => {
    const second = heldJob()
    let leftOver, fromProgress
    const store = new JobDatastore(async (options, _, name) => {
      if (name === 'scrub') return second.run(options)
      leftOver = options
      options.onProgress({ done: 1 })
      await settle()
      expect(fromProgress.settled).toBe(false)
    })
    await gc(store, { onProgress: () => (fromProgress = watch(store.get('/a'))) })
    const running = scrub(store)
    await second.started
    const late = watch(store.get('/a', leftOver))
    await settle()
    expect(late.settled).toBe(false)
    second.end()
    await Promise.all([running, late.promise])
  })
})

test('an iterator that is left open blocks neither a job nor close', async () => {
  const probe = new JobDatastore()
  const store = new MeasureDatastore(probe)
  for (const key of 'abc') await store.put(key, bytes(key))
  const iterator = store.queryKeys()[Symbol.asyncIterator]()
  await iterator.next()
  await gc(store)
  expect((await iterator.next()).value).toBe('/b')
  await store.close()
  expect(probe.openScans).toBe(0)
  await expect(iterator.next()).rejects.toEqual(code('ERR_CLOSED'))
})

test('busy traffic does not starve a job, nor a line of jobs the traffic', async () => {
  let puts = 0
  const seen = []
  const store = new JobDatastore(() => (seen.push(puts), settle()))
  let stop = false
  const writers = Array.from({ length: 16 }, async (_, i) => {
    while (!stop) await store.put(`/${i}`, bytes(String(puts++)))
  })
  // Two callers, so that a job is waiting whenever one ends.
  const line = async () => {
    for (let job = 0; job < 10; job++) await gc(store)
  }
  await Promise.all([line(), line()])
  stop = true
  await Promise.all(writers)
  expect(seen).toHaveLength(20)
  for (let job = 4; job < 20; job++) expect(seen[job] - seen[job - 4]).toBeGreaterThanOrEqual(writers.length)
})

test('with no job waiting, a call reaches the back end before it returns, and no context is followed', async () => {
  const calls = []
  class Eager extends JobDatastore {
    _get(key) {
      calls.push(key)
    }
  }
  const store = new MeasureDatastore(
    new MountDatastore({ '/': new Eager(() => void expect(currentContext()).toBeDefined()) }),
  )
  await gc(store)
  calls.length = 0
  const read = store.get('/a')
  expect(calls).toEqual(['/a'])
  expect(currentContext()).toBeUndefined()
  await read
})

test('exclusive stops traffic to all beneath it, by whatever way, and gives its result', async () => {
  const shared = new ProbeDatastore()
  const { opened, open } = latch()
  const store = new MountDatastore({ '/': shared })
  const result = exclusive(store, async (options) => {
    await store.put('/a', bytes('inside'), options)
    await opened
    return 42
  })
  await settle()
  const outside = watch(shared.put('/a', bytes('outside')))
  await settle()
  expect(outside.settled).toBe(false)
  open()
  expect(await result).toBe(42)
  expect(text(await store.get('/a'))).toBe('outside')
})
