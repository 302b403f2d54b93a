import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { Worker } from 'node:worker_threads'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import {
  CacheDatastore,
  ConflictError,
  ExpiringDatastore,
  MaintenanceError,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  TransformingDatastore,
  check,
  exclusive,
  gc,
  scrub,
  snapshot,
  transaction,
} from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { openStore } from 'cairnstore/config'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'
import { backupOf, streamOf } from '../../backup/test/support.js'
import { folderWithSpec } from '../../config/test/specs.js'
import { JobDatastore, ProbeDatastore, code, heldJob, watch } from '../../core/test/stores.js'
import { joinAt, level, pair } from './support.js'

const put = (key, value = key) => ({ type: 'put', key, value: bytes(value) })
const journal = (folder) => new JournalDatastore(level(folder))
const transient = expect.objectContaining({ code: 'ERR_IO', transient: true })
const increment = (store) =>
  transaction(store, async (tx) => tx.put('/n', bytes(`${Number(text(await tx.get('/n')) ?? 0) + 1}`)))

describe('roles', () => {
  test('the first to open holds the stack, and one that is only ever a guest builds none', async () => {
    const folder = tempFolder()
    const holder = await joinAt(folder)
    const guest = await joinAt(folder, () => expect.unreachable(), { role: 'guest' })
    expect([holder.role, holder.local.traits.type, guest.role, guest.local]).toEqual([
      'holder',
      'level',
      'guest',
      undefined,
    ])
    expect(guest.traits).toEqual({ ...holder.local.traits, type: 'shared' })
  })

  test('of many that open at once, one holds', async () => {
    const folder = tempFolder()
    const all = await Promise.all(Array.from({ length: 8 }, () => joinAt(folder)))
    expect(all.filter(({ role }) => role === 'holder')).toHaveLength(1)
  })

  test('a second holder is refused with the process of the first, and so is a guest without one', async () => {
    const { folder } = await pair()
    const refusal = { code: 'ERR_LOCKED', message: expect.stringContaining(`held by process ${process.pid}`) }
    await expect(joinAt(folder, level, { role: 'holder' })).rejects.toMatchObject(refusal)

    const empty = tempFolder()
    const guest = new SharedDatastore(empty, () => level(empty), { role: 'guest' })
    onTestFinished(() => guest.close())
    await expect(guest.get('/a')).rejects.toEqual(transient)
    expect(readdirSync(empty)).toEqual([])
    await (await joinAt(empty)).put('/a', bytes('1'))
    expect(text(await guest.get('/a'))).toBe('1')
  })

  test('a stack that cannot open leaves nobody holding, and nothing behind', async () => {
    const folder = tempFolder()
    const failing = () => Object.assign(new ProbeDatastore(), { failOpen: new Error('no disk') })
    await expect(joinAt(folder, failing)).rejects.toThrow('no disk')
    expect(readdirSync(folder)).toEqual([])
    expect((await joinAt(folder)).role).toBe('holder')
  })

  test('a worker thread is a guest, and takes over', async () => {
    const folder = tempFolder()
    const holder = await joinAt(folder)
    const url = (name) => JSON.stringify(new URL(`../../${name}/dist/index.js`, import.meta.url))
    const program = `(async () => {
      const [{ SharedDatastore }, { LevelDatastore }] = await Promise.all([import(${url('shared')}), import(${url('level')})])
      const { parentPort, workerData } = require('node:worker_threads')
      const store = new SharedDatastore(workerData, () => new LevelDatastore(workerData + '/data'))
      parentPort.on('message', async (key) => parentPort.postMessage(await store.put(key, new Uint8Array(1)) ?? store.role))
    })()`
    const worker = new Worker(program, { eval: true, workerData: folder })
    const putThere = (key) => (worker.postMessage(key), once(worker, 'message'))
    expect(await putThere('/a')).toEqual(['guest'])
    await holder.close()
    expect(await putThere('/b')).toEqual(['holder'])
    const guest = await joinAt(folder)
    await worker.terminate()
    expect(await guest.queryKeys().toArray()).toEqual(['/a', '/b'])
  })
})

describe('a holder that closes in order', () => {
  test('fails no call, repeats none, and lets a scan go on', async () => {
    const { holder, guest } = await pair()
    const keys = Array.from({ length: 3000 }, (_, index) => `/k/${10_000 + index}`)
    await guest.batch(keys.map((key) => put(key)))
    const listed = []
    const counting = Promise.all(Array.from({ length: 50 }, () => increment(guest)))
    for await (const key of guest.queryKeys({ prefix: '/k' })) if (listed.push(key) === 1) await holder.close()
    await counting
    expect([listed, text(await guest.get('/n')), guest.role]).toEqual([keys, '50', 'holder'])
  })

  test('ends snapshots and exclusive, whose later writes are not made', async () => {
    const { holder, guest } = await pair()
    const view = await snapshot(guest)
    const held = exclusive(guest, async () => {
      await holder.close()
      await expect(guest.put('/late', bytes('1'))).rejects.toEqual(transient)
    })
    await expect(held).rejects.toEqual(transient)
    await expect(view.get('/a')).rejects.toEqual(transient)
    expect(await contents(guest)).toEqual({})
  })

  test('has a job that it aborted run at the next', async () => {
    const folder = tempFolder()
    const job = heldJob()
    const holder = await joinAt(folder, () => new JobDatastore(job.run))
    const guest = await joinAt(folder, () => new JobDatastore(() => ({ freedBytes: 5 })))
    const report = gc(guest)
    await job.started
    await holder.close()
    expect((await report).freedBytes).toBe(5)
  })

  test('leaves the folder as it found it', async () => {
    const { folder, holder, guest } = await pair()
    await guest.close()
    await holder.close()
    expect(readdirSync(folder)).toEqual(['data'])
  })
})

describe.each(['holder', 'guest'])('the %s', (role) => {
  const other = role === 'holder' ? 'guest' : 'holder'

  test('keeps the other out while it has exclusive, and can run a job and go on with a scan there', async () => {
    const { [role]: store, [other]: outsider } = await pair()
    await store.batch(Array.from({ length: 3000 }, (_, index) => put(`/k/${index}`)))
    const scan = store.scan({})[Symbol.asyncIterator]()
    await scan.next()
    let write
    await exclusive(store, async () => {
      write = watch(outsider.put('/a', bytes('outside')))
      expect((await check(store)).ran).toHaveLength(1)
      expect((await scan.next()).done).toBe(false)
      await exclusive(store, () => store.put('/a', bytes('inside')))
      expect([text(await store.get('/a')), write.settled]).toEqual(['inside', false])
    })
    await write.promise
    expect(text(await store.get('/a'))).toBe('outside')
  })

  test('finishes a transaction against the plain writes of the other, without waiting for a job', async () => {
    const job = heldJob()
    const { [role]: store, [other]: outsider } = await pair(() => new JobDatastore(job.run, { online: ['gc'] }))
    const collecting = gc(outsider)
    await job.started
    let runs = 0
    const writes = []
    await transaction(store, async (tx) => {
      await tx.get('/n')
      // The write gets through unless the stack's traffic is held.
      writes.push(outsider.put('/n', bytes(`${++runs}`)))
      await Promise.race([writes.at(-1), new Promise((resolve) => setTimeout(resolve, 200))])
      tx.put('/n', bytes('mine'))
    })
    expect(runs).toBeLessThan(20)
    job.end()
    await Promise.all([collecting, ...writes])
    expect(text(await store.get('/n'))).toBe(`${runs}`)
  })

  test("gets a job's options, progress, report and failure", async () => {
    const findings = [{ message: 'Bad "/x".', repaired: false, key: '/x' }]
    const job = ({ onProgress, dryRun }) => (
      onProgress?.({ done: 1, total: 2 }),
      { findings, freedBytes: dryRun ? 1 : 2 }
    )
    const stack = () =>
      new MountDatastore({
        '/app/a': new JobDatastore(job, { dryRuns: ['scrub'] }),
        '/b': new JobDatastore(() => Promise.reject(new RangeError('broken'))),
      })
    const store = new NamespaceDatastore((await pair(stack))[role], '/app')
    const path = 'namespace[/app] > shared > mount[/app/a] > jobs'
    const progress = []
    expect(await scrub(store, { dryRun: true, onProgress: (each) => progress.push(each) })).toMatchObject({
      ran: [{ path, type: 'jobs' }],
      skipped: [{ path: 'namespace[/app] > shared > mount[/b] > jobs' }],
      findings: [{ path, key: '/a/x', message: 'Bad "/x".' }],
      freedBytes: 1,
    })
    expect(progress).toEqual([{ path, done: 1, total: 2 }])
    const error = await scrub(store).catch((thrown) => thrown)
    expect(error).toBeInstanceOf(MaintenanceError)
    expect(error.errors).toEqual([expect.any(RangeError), code('ERR_CORRUPT')])
    expect(error.report).toMatchObject({ findings: [{ path, key: '/a/x' }], freedBytes: 2 })
  })

  test('aborts a job in the holder, and is told when no store has one', async () => {
    const job = heldJob()
    const controller = new AbortController()
    const running = gc((await pair(() => new JobDatastore(job.run)))[role], { signal: controller.signal })
    await job.started
    controller.abort(new Error('enough'))
    await expect(running).rejects.toThrow('enough')
    const { [role]: plain } = await pair(() => new MemoryDatastore())
    await expect(gc(plain, { required: true })).rejects.toEqual(code('ERR_UNSUPPORTED'))
  })

  test("backs up deadlines and a journal's records, at the moment of the call", async () => {
    const stack = (folder) => new ExpiringDatastore(journal(folder))
    const { [role]: store, holder } = await pair(stack)
    await store.put('/brief', bytes('1'), { ttlMs: 3_600_000 })
    await holder.local.child.commit([], { watermark: 4 })
    const [, saved] = await Promise.all([store.put('/a', bytes('1')), backupOf(store), store.put('/later', bytes('1'))])
    const target = new ExpiringDatastore(new JournalDatastore(new MemoryDatastore()))
    expect((await restore(streamOf(saved), target)).entries).toBe(2)
    expect((await target.child.head()).watermark).toBe(4)
    await expect(restore(streamOf(saved), new MemoryDatastore())).rejects.toThrow('"/brief" has a deadline')
    await expect(backupOf(new MeasureDatastore(store))).rejects.toThrow('would leave out the records')
    await expect(restore(streamOf(saved), store, { replace: true })).rejects.toThrow('the process that holds the store')
  })

  test('tells deadlines to the wrappers above it', async () => {
    const { [role]: store } = await pair((folder) => new ExpiringDatastore(level(folder)))
    const cache = new CacheDatastore(store, { maxBytes: 1000 })
    await store.put('/app/a', bytes('1'), { ttlMs: 3_600_000 })
    const saved = await backupOf(new NamespaceDatastore(store, '/app'))
    await expect(restore(streamOf(saved), new MemoryDatastore())).rejects.toThrow('"/a" has a deadline')
    expect(await cache.has('/app/a')).toBe(true)
    await cache.get('/app/a')
    const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 7_200_000)
    expect(await cache.get('/app/a').finally(() => now.mockRestore())).toBeUndefined()
  })
})

test("a guest's errors keep their class and their fields", async () => {
  class Picky extends TransformingDatastore {
    encodeValue(value) {
      if (value.length === 0) throw Object.assign(new Error('empty'), { name: 'PickyError', code: 'E_EMPTY' })
      return value
    }
  }
  const { guest } = await pair(
    (folder) =>
      new MountDatastore({ '/': new Picky(level(folder)), '/ro': new ReadOnlyDatastore(new MemoryDatastore()) }),
  )
  const conflict = await guest.batch([], { expect: [{ key: '/a', value: bytes('1') }] }).catch((error) => error)
  expect(conflict).toBeInstanceOf(ConflictError)
  expect(conflict).toMatchObject({ key: '/a', message: new ConflictError('/a').message })
  await expect(guest.put('/ro/a', bytes('1'))).rejects.toEqual(code('ERR_READ_ONLY'))
  await expect(guest.put('/a', bytes(''))).rejects.toMatchObject({ name: 'PickyError', code: 'E_EMPTY' })
})

test('a result that cannot travel fails its call alone', async () => {
  const { guest } = await pair(() => new JobDatastore(() => ({ notes: [() => {}] })))
  const [job, read] = await Promise.allSettled([guest.gc(), guest.has('/a')])
  expect([job.reason.message, read.value]).toEqual([expect.stringContaining('cannot go to another process'), false])
})

test('the holder has at most 256 calls of a guest at a time, and reads no scan ahead', async () => {
  const probe = new ProbeDatastore()
  const { guest } = await pair(() => probe)
  const { opened, open } = latch()
  let reads = 0
  const get = probe._get
  probe._get = () => ++reads && opened.then(() => undefined)
  const all = Promise.all(Array.from({ length: 1000 }, (_, index) => guest.get(`/${index}`)))
  await vi.waitUntil(() => reads >= 256)
  await settle()
  expect(reads).toBe(256)
  open()
  await all
  probe._get = get

  await guest.batch(['/a', '/b', '/c'].map((key) => put(key)))
  for await (const chunk of guest.scan({})) {
    expect(chunk).toHaveLength(1)
    await guest.sync()
    expect(probe.log.filter((line) => line.startsWith('list'))).toEqual(['list /a'])
    break
  }
  await vi.waitUntil(() => probe.openScans === 0)
})

test('a guest follows the journal through a takeover, and its stream ends as it closes', async () => {
  const { holder, guest } = await pair(journal)
  await holder.put('/a', bytes('1'))
  const seen = []
  const counts = []
  const following = (async () => {
    for await (const message of guest.changes({ live: true })) {
      counts.push(message.count)
      seen.push(...(message.changes ?? []).map(({ key }) => key))
    }
  })().catch((error) => error)
  await vi.waitUntil(() => seen.length === 1)
  await holder.put('/b', bytes('1'))
  await holder.close()
  await guest.put('/c', bytes('1'))
  await vi.waitUntil(() => seen.includes('/c'))
  await guest.close()
  expect([seen, counts, await following]).toEqual([['/a', '/b', '/c'], [...counts.keys()], code('ERR_CLOSED')])
})

describe('openStore', () => {
  const open = async (folder, options?) => {
    const store = await openStore(folder, options)
    onTestFinished(() => store.close())
    return store
  }

  test.each([
    ['LevelDB', LevelDatastore],
    ['flatfs', FlatfsDatastore],
  ])('shares a bare %s, whose jobs do not mind the meeting place', async (_name, BackEnd) => {
    const folder = tempFolder()
    const bare = new BackEnd(folder)
    await bare.put('/A', bytes('1')).finally(() => bare.close())
    const [holder, guest] = [await open(folder, { shared: true }), await open(folder, { shared: { role: 'guest' } })]
    for (const job of [check, scrub, gc]) expect((await job(guest)).findings).toEqual([])
    expect([holder.role, await contents(await open(folder, { shared: true }))]).toEqual(['holder', { '/A': '1' }])
  })

  test('listens only if asked, and else tells a second opener who has the store and how to share it', async () => {
    const folder = folderWithSpec({ type: 'level', path: 'data' })
    const bare = level(folder)
    await bare.open().finally(() => bare.close())
    expect((await open(folder)).traits.type).toBe('level')
    expect(existsSync(join(folder, '.cairnstore-shared'))).toBe(false)
    await expect(open(folder)).rejects.toThrow(/in use, by this process\. .*"shared": true/)
    await expect(open(folder, { shared: true })).rejects.toEqual(code('ERR_LOCKED'))
    await expect(open(folder, { shared: 'yes' })).rejects.toThrow('shared must be a boolean')
  })
})

test("a holder's process lives while its call waits for a guest's exclusive, and no longer", async () => {
  const folder = tempFolder()
  const program = `
    import { LevelDatastore } from ${JSON.stringify(new URL('../../level/dist/index.js', import.meta.url))}
    import { SharedDatastore } from ${JSON.stringify(new URL('../dist/index.js', import.meta.url))}
    const store = new SharedDatastore(process.argv[1], () => new LevelDatastore(process.argv[1] + '/data'))
    await store.open()
    console.log('open')
    for await (const _ of process.stdin);
    const written = store.put('/a', new Uint8Array(1))
    console.log('waiting')
    await written`
  const child = spawn(process.execPath, ['--input-type=module', '--eval', program, folder])
  onTestFinished(() => void child.kill('SIGKILL'))
  const exited = once(child, 'exit')
  await once(child.stdout, 'data')
  const guest = await joinAt(folder)
  await exclusive(guest, async () => {
    child.stdin.end()
    await once(child.stdout, 'data')
    await new Promise((resolve) => setTimeout(resolve, 200))
    await guest.has('/a')
  })
  expect([await exited, await guest.has('/a')]).toEqual([[0, null], true])
})

test("a read in a snapshot that the holder's close overtakes says that the holder was lost", async () => {
  const [asked, closing] = [latch(), latch()]
  class Slow extends TransformingDatastore {
    async decodeValue() {
      asked.open()
      await closing.opened
      throw new Error('The snapshot has closed.')
    }
  }
  const { holder, guest } = await pair((folder) => new Slow(level(folder)))
  await guest.put('/k', bytes('1'))
  await using view = await snapshot(guest)
  const read = expect(view.get('/k')).rejects.toThrow('lost its holder')
  await asked.opened
  const closed = holder.close()
  await settle()
  closing.open()
  await Promise.all([read, closed])
})
