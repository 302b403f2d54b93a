import { describe, expect, test } from 'vitest'
import {
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  WrappingDatastore,
  check,
  diskUsage,
  findCapability,
  gc,
  isCheckedDatastore,
  isGCDatastore,
  isPersistentDatastore,
  isScrubbedDatastore,
  runCapability,
  scrub,
} from 'cairnstore'
import { JobDatastore, ProbeDatastore, code, handWritten } from './stores.js'

const damage = (fields = {}) => ({ findings: [{ message: 'bad block', repaired: false, ...fields }] })
const reportOf = (run) =>
  run.then(
    () => expect.fail('it resolved'),
    (error) => error.report,
  )

test('a wrapper claims no job, and hides none', async () => {
  const child = new JobDatastore(() => ({ freedBytes: 7 }))
  const store = new MeasureDatastore(
    new MountDatastore({ '/a': new WrappingDatastore(child), '/': new ProbeDatastore() }),
  )
  for (const guard of [isCheckedDatastore, isScrubbedDatastore, isGCDatastore, isPersistentDatastore])
    expect(guard(store)).toBe(false)
  const path = 'measure > mount[/a] > WrappingDatastore > jobs'
  expect(findCapability(store, isGCDatastore)).toEqual([{ path, store: child }])
  expect(await gc(store)).toEqual({
    ran: [{ path, type: 'jobs', ms: expect.any(Number), result: { freedBytes: 7 } }],
    skipped: [],
    findings: [],
    freedBytes: 7,
  })
})

test('a job runs once on a store that appears twice, after all its parents', async () => {
  const order = []
  class Parent extends WrappingDatastore {
    async gc() {
      order.push('parent')
    }
  }
  const shared = new JobDatastore(() => void order.push('shared'))
  await gc(new MountDatastore({ '/a': shared, '/b': new Parent(shared) }))
  expect(order).toEqual(['parent', 'shared'])
})

test('with no store that can, nothing ran, unless that is required', async () => {
  const store = new MeasureDatastore(new ProbeDatastore())
  expect((await gc(store)).ran).toEqual([])
  await expect(gc(store, { required: true })).rejects.toEqual(code('ERR_UNSUPPORTED'))
})

describe("a wrapper that runs its children's job itself", () => {
  const ways = {
    'by the helper': (child, options) => gc(child, options).then(() => undefined),
    'and returns the report': (child, options) => gc(child, options),
    directly: (child, options) => child.gc(options),
  }
  test.each(Object.entries(ways))('%s: it runs once and counts once', async (_, way) => {
    class Parent extends WrappingDatastore {
      gc(options) {
        return way(this.child, options)
      }
    }
    let runs = 0
    const job = async () => (runs++, { freedBytes: 5, findings: [{ message: 'mended', repaired: true }] })
    for (const child of [new JobDatastore(job), handWritten({ gc: job })]) {
      runs = 0
      const report = await gc(new Parent(child))
      expect([runs, report.ran.length, report.freedBytes, report.findings.length]).toEqual([1, 2, 5, 1])
    }
  })

  test('cannot lose their damage by ignoring it or letting it through, but may mend it', async () => {
    const parent = (job) =>
      new (class extends WrappingDatastore {
        scrub(options) {
          return job(scrub(this.child, options))
        }
      })(new JobDatastore(() => damage({ key: '/k' })))
    for (const job of [(run) => run, (run) => run.catch(() => undefined)]) {
      await expect(scrub(parent(job))).rejects.toMatchObject({
        errors: [code('ERR_CORRUPT')],
        report: { findings: [{ key: '/k' }] },
      })
    }
    const mended = await scrub(parent((run) => run.catch(() => damage({ repaired: true }))))
    expect(mended.findings).toMatchObject([{ repaired: true }])
  })
})

test('one store failing does not stop the others', async () => {
  const cause = new Error('disk on fire')
  const store = new MountDatastore({
    '/a': new JobDatastore(() => Promise.reject(cause)),
    '/b': new JobDatastore(() => damage({ file: '7.ldb' })),
    '/c': new JobDatastore(() => ({ freedBytes: 3 })),
  })
  const error = await scrub(store).catch((thrown) => thrown)
  expect(error).toMatchObject({
    code: 'ERR_MAINTENANCE',
    cause,
    errors: [cause, code('ERR_CORRUPT')],
    report: { freedBytes: 3 },
  })
  expect(error.message).toBe('scrub failed. mount[/a] > jobs: disk on fire\nmount[/b] > jobs: bad block')
})

test('a dry run resolves with its findings, and skips the jobs that have none', async () => {
  const [can, cannot] = [
    new JobDatastore(({ dryRun }) => dryRun && damage(), { dryRuns: ['scrub'] }),
    new JobDatastore(),
  ]
  const report = await scrub(new MountDatastore({ '/a': can, '/b': cannot }), { dryRun: true })
  expect(report).toMatchObject({ findings: [{ repaired: false }], skipped: [{ path: 'mount[/b] > jobs' }] })
  await expect(cannot.gc({ dryRun: true })).rejects.toEqual(code('ERR_UNSUPPORTED'))
  expect(cannot.runs).toEqual([])
})

test('through a read-only wrapper, jobs are dry runs that reject on damage, and gc is skipped', async () => {
  const given = []
  const child = new JobDatastore((options) => (given.push(options), damage()), { dryRuns: ['scrub', 'gc'] })
  const store = new ReadOnlyDatastore(child)
  await expect(scrub(store, { salvage: true })).rejects.toEqual(code('ERR_MAINTENANCE'))
  expect(given).toMatchObject([{ dryRun: true, salvage: false }])
  for (const helper of [check, gc])
    expect(await helper(store)).toMatchObject({ ran: [], skipped: [{ path: 'readonly > jobs' }] })
  await reportOf(gc(new MountDatastore({ '/ro': store, '/rw': child })))
  expect(given[1].dryRun).toBeUndefined()
})

test('keys and ranges in findings are spelled as the caller spells them', async () => {
  const shared = new JobDatastore(() => ({
    findings: [
      ...['/one/k', '/two/k', '/neither'].map((key) => damage({ key }).findings[0]),
      ...damage({ range: { gte: '/a', lt: '/one/m' } }).findings,
    ],
  }))
  const store = new MountDatastore({
    '/x': new NamespaceDatastore(shared, '/one'),
    '/y/z': new NamespaceDatastore(shared, '/two'),
  })
  const { findings } = await reportOf(scrub(store))
  expect(findings.map(({ key, range }) => key ?? range)).toEqual([
    '/x/k',
    '/y/z/k',
    undefined,
    { gte: '/x/', lt: '/x/m' },
  ])
  expect(findings[2].message).toContain('"/neither"')
})

test('progress says where, and an abort stops before the next store', async () => {
  const controller = new AbortController()
  const second = new JobDatastore()
  const store = new MountDatastore({
    '/a': new JobDatastore(({ onProgress }) => onProgress({ done: 1, total: 2 })),
    '/b': second,
  })
  const run = gc(store, { signal: controller.signal, onProgress: (progress) => controller.abort(progress) })
  await expect(run).rejects.toEqual({ path: 'mount[/a] > jobs', done: 1, total: 2 })
  expect(second.runs).toEqual([])
})

test("a capability of one's own runs by name or as a function", async () => {
  class Indexed extends ProbeDatastore {
    dryRuns = ['reindex']
    async reindex() {
      return { notes: ['done'] }
    }
  }
  const guard = (store) => 'reindex' in store
  const store = new MeasureDatastore(new Indexed())
  expect((await runCapability(store, guard, 'reindex', { dryRun: true })).ran).toMatchObject([
    { result: { notes: ['done'] } },
  ])
  expect((await runCapability(store, guard, (found) => found.reindex())).ran).toHaveLength(1)
  expect((await runCapability(store, guard, (found) => found.reindex(), { dryRun: true })).ran).toEqual([])
})

test('diskUsage counts each store once', async () => {
  class Sized extends ProbeDatastore {
    async diskUsage() {
      return 100
    }
  }
  class Plus extends WrappingDatastore {
    async diskUsage() {
      return 1
    }
  }
  class Summing extends WrappingDatastore {
    async diskUsage(options) {
      return 10 + (await diskUsage(this.child, options))
    }
  }
  const shared = new Sized()
  const store = new MountDatastore({
    '/a': shared,
    '/b': new Plus(shared),
    '/c': new Summing(new Sized()),
    '/': new ProbeDatastore(),
  })
  expect(await diskUsage(store)).toBe(211)
})

test('what is not a store, or a stack that is too deep, is refused at once', async () => {
  await expect(gc({})).rejects.toEqual(code('ERR_INVALID_ARGUMENT'))
  expect(() => new MeasureDatastore(undefined)).toThrow(code('ERR_INVALID_ARGUMENT'))
  let store = new ProbeDatastore()
  for (let depth = 1; depth < 64; depth++) store = new WrappingDatastore(store)
  expect(() => new WrappingDatastore(store)).toThrow(code('ERR_LIMIT'))
})
