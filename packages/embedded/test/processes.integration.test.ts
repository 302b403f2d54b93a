import { setTimeout as sleep } from 'node:timers/promises'
import { gc, scrub, snapshot, watch } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { describe, expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { ENGINES, STAY, failure, numbers, puts } from './stores.js'

/** Stops a started program's thread for good, once it has said so. */
const FREEZE = `fs.writeSync(1, 'ready\\n') && Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)`

const isPending = (promise) => Promise.race([promise.then(() => false), sleep(300, true)])

describe.each(ENGINES)('$type', (engine) => {
  test("a read sees another process's write at once, and a snapshot does not", async () => {
    await using store = engine.create()
    await store.put('/k', bytes('ours'))
    await using view = await snapshot(store)
    expect(text(await store.get('/k'))).toBe('ours')
    // No timer of this process can fire meanwhile.
    engine.run(store.path, `for (let n = 0; n < 50; n++) await store.put('/k', Buffer.from('theirs'))`)
    expect(text(await store.get('/k'))).toBe('theirs')
    expect(await contents(view)).toEqual({ '/k': 'ours' })
  })

  test('no write is lost while other processes open the store again and again', async () => {
    const folder = await engine.folderWith([])
    const writers = ['a', 'b'].map((name) =>
      engine.start(
        folder,
        `let [count, isOver] = [0, false]
         process.stdin.on('end', () => (isOver = true)).resume()
         console.log('ready')
         while (!isOver) await store.put('/${name}/' + count++, new Uint8Array())
         await store.close()
         console.log(count)`,
      ),
    )
    for (const writer of writers) await writer.next()
    const opening = `for (let n = 0; n < 150; n++) await store.open({ readOnly: n % 2 > 0 }).then(() => store.close())`
    const openers = [1, 2].map(() => engine.start(folder, opening))
    expect(await Promise.all(openers.map(({ ended }) => ended))).toEqual(Array(2).fill([0, null]))
    for (const { child } of writers) child.stdin.end()
    const written = Number(await writers[0].next()) + Number(await writers[1].next())
    await using store = engine.create(folder)
    expect((await store.queryKeys().toArray()).length).toBe(written)
  })

  test("a watcher hears of another process's write, and reads nothing for this one's writes to other keys", async () => {
    await using store = engine.create()
    const results = watch(store, async (tx) => text(await tx.get('/k')), { pollMs: 10 })
    expect((await results.next()).value).toBeUndefined()
    const next = results.next()
    const [getMany, get] = [vi.spyOn(store, 'getMany'), vi.spyOn(store, 'get')]
    const reads = () => getMany.mock.calls.length + get.mock.calls.length
    await store.put('/other', bytes('first'))
    // The first poll has nothing to compare with, so it has the watcher read again.
    await vi.waitUntil(() => reads() > 0, 60_000)
    // The large ones are committed on a thread.
    for (let n = 0; n < 30; n++) await store.put('/other', Buffer.alloc(n % 2 ? 3e6 : 1, n)).then(() => sleep(15))
    expect(reads()).toBeLessThan(4)
    engine.run(store.path, `await store.put('/k', Buffer.from('theirs'))`)
    expect((await next).value).toBe('theirs')
    await results.return()
  })

  test('a watcher in a process that is not the writer of a journal follows it, and keeps no writer out', async () => {
    const folder = await engine.folderWith([])
    const write = (value) =>
      engine.run(
        folder,
        `const { JournalDatastore } = await import('cairnstore/journal')
         const journal = new JournalDatastore(store)
         await journal.put('/k', Buffer.from('${value}'))
         await journal.close()`,
      )
    write('first')
    await using journal = new JournalDatastore(engine.create(folder))
    const seen = []
    for await (const [{ value }] of watch(journal, (tx) => tx.query().toArray(), { pollMs: 10 })) {
      if (seen.push(text(value)) > 1) break
      write('second')
    }
    expect(seen).toEqual(['first', 'second'])
  })

  test("expect fails on another process's write", async () => {
    await using store = engine.create()
    await store.put('/k', bytes('ours'))
    engine.run(store.path, `await store.put('/k', Buffer.from('theirs'))`)
    const write = (value) => store.batch([{ type: 'delete', key: '/k' }], { expect: [{ key: '/k', value }] })
    await expect(write(bytes('ours'))).rejects.toMatchObject(failure('ERR_CONFLICT'))
    await write(bytes('theirs'))
    expect(await contents(store)).toEqual({})
  })

  test('a second journal writer is refused until the first is killed', async () => {
    const folder = tempFolder()
    const first = engine.start(
      folder,
      `const { JournalDatastore } = await import('cairnstore/journal')
       globalThis.journal = new JournalDatastore(store)
       await journal.put('/first', Buffer.from('1'))
       ${STAY}`,
    )
    await first.next()
    await using second = new JournalDatastore(engine.create(folder))
    await expect(second.put('/second', bytes('2'))).rejects.toMatchObject(failure('ERR_LOCKED', 'has a writer'))
    expect(await contents(second)).toEqual({ '/first': '1' })
    await first.kill()
    await second.put('/second', bytes('2'))
    expect(await contents(second)).toEqual({ '/first': '1', '/second': '2' })
  })

  test("a job waits for another process's, can be aborted meanwhile, and runs once that is killed", async () => {
    const folder = await engine.folderWith(puts(numbers(10)))
    const other = engine.start(folder, `await core.scrub(store, { onProgress: () => ${FREEZE} })`)
    await other.next()
    await using store = engine.create(folder)
    await expect(gc(store, { signal: AbortSignal.timeout(100) })).rejects.toMatchObject({ name: 'TimeoutError' })
    const job = scrub(store)
    await store.put('/meanwhile', bytes('v'))
    expect(await isPending(job)).toBe(true)
    await other.kill()
    expect((await job).findings).toEqual([])
  })

  test('a program that never closes its store ends by itself, and its writes are there', async () => {
    const folder = tempFolder()
    const code = `await store.put('/small', Buffer.from('v')); await store.put('/large', Buffer.alloc(2 << 20)); await core.scrub(store)`
    expect(await engine.start(folder, code).ended).toEqual([0, null])
    expect(await engine.create(folder).queryKeys().toArray()).toEqual(['/large', '/small'])
  })

  test('it works in a worker thread, beside the main one', async () => {
    const worker = `
      import('cairnstore/${engine.type}').then(async ({ ${engine.BackEnd.name}: BackEnd }) => {
        const store = new BackEnd(require('node:worker_threads').workerData)
        await store.put('/k', Buffer.from('from a thread'))
        await store.close()
      })`
    const code = `
      const { Worker } = await import('node:worker_threads')
      await store.open()
      const worker = new Worker(${JSON.stringify(worker)}, { eval: true, workerData: store.path, execArgv: [] })
      await new Promise((resolve) => worker.on('exit', resolve))
      console.log(Buffer.from(await store.get('/k')).toString())`
    expect(engine.run(tempFolder(), code)).toBe('from a thread')
  })
})

const HOLD_WRITE_LOCK = {
  sqlite: (file) => `
    globalThis.db = (await import('./packages/embedded/dist/sqlite/driver.js')).connect(${file})
    db.exec('BEGIN IMMEDIATE'); ${STAY}`,
  lmdb: (file) => `
    const db = (await import('lmdb')).open({ path: ${file}, overlappingSync: false })
    db.transactionSync(() => ${FREEZE})`,
}

test.each(ENGINES)(
  "on $type, timers and reads go on while a write waits for another process's lock",
  async (engine) => {
    await using store = engine.create()
    await store.put('/k', bytes('v'))
    const holder = engine.start(store.path, HOLD_WRITE_LOCK[engine.type](JSON.stringify(engine.fileIn(store.path))))
    await holder.next()
    const write = store.put('/waiting', bytes('w'))
    expect(await isPending(write)).toBe(true)
    expect(text(await store.get('/k'))).toBe('v')
    await holder.kill()
    await write
    expect(await contents(store)).toEqual({ '/k': 'v', '/waiting': 'w' })
  },
)
