// What an app, its tests or its operator do around a store.

import { execFileSync } from 'node:child_process'
import { cpSync, readFileSync, renameSync, rmSync } from 'node:fs'
import { open } from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { exclusive, gc, snapshot } from 'cairnstore'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { ENGINES, STAY, edit, expectToHold, failure, lmdb, puts } from './stores.js'

const SYNC = { sync: true }

/** Code for a program. As under Jest's fake timers, no callback runs and no clock moves, except in Node's own modules. */
const FAKE_TIMERS = `
  const [never, now] = [() => ({ ref() {}, unref() {} }), Date.now()]
  Object.assign(globalThis, { setTimeout: never, setInterval: never, setImmediate: never, queueMicrotask: never })
  const hrtime = Object.assign(() => [0, 0], { bigint: () => 0n })
  globalThis.process = Object.create(process, { nextTick: { value: never }, hrtime: { value: hrtime } })
  performance.now = () => 0
  Date.now = () => now`

describe.each(ENGINES)('$type', (engine) => {
  test.each([
    ['its folder is deleted', (folder) => rmSync(folder, { recursive: true })],
    ['its file is deleted', (folder) => rmSync(engine.fileIn(folder))],
    [
      'a copy takes the place of its folder',
      (folder) => {
        const aside = `${tempFolder()}/aside`
        renameSync(folder, aside)
        execFileSync('cp', ['-r', aside, folder])
      },
    ],
  ])('once %s, a synced put fails, and so does every write after it', async (_, harm) => {
    await using store = engine.create(`${tempFolder()}/store`)
    await store.put('/before', bytes('v'), SYNC)
    harm(store.path)
    const refusal = failure('ERR_IO', 'deleted, moved or replaced')
    await expect(store.put('/after', bytes('v'), SYNC)).rejects.toMatchObject(refusal)
    await expect(store.put('/unsynced', bytes('v'))).rejects.toMatchObject(refusal)
    await expect(store.sync()).rejects.toMatchObject(refusal)
    expect(text(await store.get('/before'))).toBe('v')
  })

  test('every call and job ends under fake timers, and reads see all writes', () => {
    const code = `
      const { default: assert } = await import('node:assert/strict')
      ${FAKE_TIMERS}
      const other = new store.constructor(store.path)
      await Promise.all([store.open(), other.open()])
      for (let n = 0; n < 20; n++) {
        await (n % 2 ? store : other).put('/k', Buffer.of(n), { sync: n < 4 })
        assert.equal((await store.get('/k'))[0], n)
      }
      await store.delete('/k')
      assert.equal(await store.has('/k'), false)
      const keys = Array.from({ length: 5000 }, (_, n) => '/' + n)
      await store.batch(keys.map((key) => ({ type: 'put', key, value: Buffer.of(1) })))
      assert((await store.getMany(keys)).every(Boolean))
      const view = await core.snapshot(store)
      await core.clear(store)
      assert.equal((await view.query().toArray()).length, 5000)
      await view.close()
      await Promise.all([store, other].flatMap((each) => [core.check(each), core.scrub(each), core.gc(each)]))
      await other.close()
      await core.transaction(store, (tx) => tx.put('/a', Buffer.of(1)))
      await core.exclusive(store, (options) => store.put('/b', Buffer.of(2), options))
      await core.scrub(store, { maxMs: 1000 })
      await core.gc(store, { full: true })
      await store.diskUsage()
      fs.writeSync(1, (await store.queryKeys().toArray()).join())`
    expect(engine.run(tempFolder(), code)).toBe('/a,/b')
  })

  test.each([
    ['process.exit()', 'process.exit(7)', 7],
    ['an uncaught error', `throw new Error('expected')`, 1],
  ])('%s in the middle of a batch ends the process', async (_, end, code) => {
    const folder = tempFolder()
    const { ended } = engine.start(
      folder,
      `const batch = Array.from({ length: 50_000 }, (_, n) => ({ type: 'put', key: '/' + n, value: Buffer.alloc(100) }))
       await store.batch(batch)
       void store.batch(batch)
       setTimeout(() => { ${end} }, 30)`,
      ['sh', '-c', 'exec "$0" "$@" 2>/dev/null'],
    )
    expect(await Promise.race([ended, sleep(30_000, 'hangs', { ref: false })])).toEqual([code, null])
    await engine.create(folder).put('/after', bytes('v'))
  })

  test("exclusive waits for another process's, can be aborted meanwhile, and may run a job", async () => {
    await using store = engine.create()
    await store.open()
    const other = engine.start(
      store.path,
      `await core.exclusive(store, async (options) => {
         console.log('inside')
         await new Promise((resolve) => process.stdin.once('data', resolve))
         await store.put('/k', Buffer.from('last'), options)
       })
       ${STAY}`,
    )
    await other.next()
    const never = vi.fn()
    const signal = AbortSignal.timeout(100)
    await expect(exclusive(store, never, { signal })).rejects.toMatchObject({ name: 'TimeoutError' })
    expect(never).not.toHaveBeenCalled()
    const section = exclusive(store, async (options) => {
      await gc(store, options)
      return text(await store.get('/k', options))
    })
    other.child.stdin.write('go')
    expect(await section).toBe('last')
  })
})

describe('lmdb', () => {
  const OVERWRITE = `for (let n = 0; n < 30; n++) await store.put('/k', Buffer.from('theirs')); await core.gc(store)`

  test('an app may copy the folder of its open store: writes go on, and a snapshot stays as it was', async () => {
    await using store = lmdb.create()
    await store.put('/k', bytes('ours'), SYNC)
    await using view = await snapshot(store)
    cpSync(store.path, tempFolder(), { recursive: true })
    lmdb.run(store.path, OVERWRITE)
    await store.put('/after', bytes('v'), SYNC)
    expect(await contents(view)).toEqual({ '/k': 'ours' })
    expect(await contents(store)).toEqual({ '/after': 'v', '/k': 'theirs' })
  })

  test('while it is open, nobody opens it with a new lock file', async () => {
    await using store = lmdb.create()
    await store.open()
    rmSync(`${lmdb.fileIn(store.path)}-lock`)
    expect(lmdb.run(store.path, 'await store.open().catch(({ code }) => console.log(code))')).toBe('ERR_LOCKED')
  })

  test('a header that failed to be written, and that the system has dropped since, stops writes until a reopen', async () => {
    await using store = lmdb.create()
    await store.batch(puts([0]), SYNC)
    const file = lmdb.fileIn(store.path)
    const headers = readFileSync(file).subarray(0, 2 * lmdb.pageBytes)
    await using handle = await open(file)
    using _ = vi.spyOn(Object.getPrototypeOf(handle), 'datasync').mockRejectedValueOnce(new Error('EIO'))
    await expect(store.batch(puts([1]), SYNC)).rejects.toMatchObject(failure('ERR_IO'))
    edit(file, (content) => headers.copy(content))
    await expect(store.batch(puts([2]))).rejects.toMatchObject(failure('ERR_IO', 'open it again'))
    await store.close()
    await store.open()
    await store.batch(puts([2]), SYNC)
    await expectToHold(store, [0, 2])
  })

  test('of two containers with one process id, the second is refused until the first has ended', async () => {
    const container = ['unshare', '--map-root-user', '--pid', '--kill-child']
    const folder = tempFolder()
    const first = lmdb.start(
      folder,
      `await store.put('/k', Buffer.from('first')); console.log(process.pid)
       await new Promise((resolve) => process.stdin.once('data', resolve))
       await store.put('/k', Buffer.from('last')); process.exit()`,
      container,
    )
    expect(await first.next()).toBe('1')
    const second = lmdb.start(
      folder,
      `await store.open().catch(({ code, message }) => console.log(code, message))
       await new Promise((resolve) => process.stdin.once('data', resolve))
       await store.open()
       console.log(Buffer.from(await store.get('/k')).toString())`,
      container,
    )
    expect(await second.next()).toMatch(/^ERR_LOCKED .* process id, 1\b/)
    first.child.stdin.write('go')
    await first.ended
    second.child.stdin.write('go')
    expect(await second.next()).toBe('last')
  })

  test("it ignores lmdb's variables in the environment", () => {
    vi.stubEnv('LMDB_RESTORE', 'safe').stubEnv('LMDB_FLAGS', 'r')
    onTestFinished(() => void vi.unstubAllEnvs())
    const code = `await store.put('/k', Buffer.of(7)); await core.gc(store, { full: true }); console.log(...await store.get('/k'))`
    expect(lmdb.run(tempFolder(), code)).toBe('7')
  })

  test('a file that was made under LMDB_RESTORE=safe opens', async () => {
    const folder = await lmdb.folderWith(puts([0]))
    edit(lmdb.fileIn(folder), (content) => [0, lmdb.pageBytes].forEach((header) => (content[header + 53] |= 8)))
    await expectToHold(lmdb.create(folder), [0])
  })
})
