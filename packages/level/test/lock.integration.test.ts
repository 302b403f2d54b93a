import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readFileSync, readdirSync, rmSync, statSync, symlinkSync } from 'node:fs'
import { join, relative } from 'node:path'
import { Worker } from 'node:worker_threads'
import { gc } from 'cairnstore'
import { ClassicLevel } from 'classic-level'
import { ChainedBatch } from 'classic-level/chained-batch.js'
import { LevelDatastore as TheirDatastore } from 'datastore-level'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { cairnstore } from '../../cli/test/command.js'
import { copyOf, level, noise } from './stores.js'

const LOCKED = { code: 'ERR_LOCKED' }

/** The code of the error with which another process fails to open the folder, or `opened`. */
function openElsewhere(folder, as: 'cairnstore' | 'classic-level') {
  const store =
    as === 'cairnstore'
      ? `(await import('cairnstore/level')).LevelDatastore`
      : `(await import('classic-level')).ClassicLevel`
  const script = `await new (${store})(process.argv[1]).open().then(() => 'opened', (e) => e.cause?.code ?? e.code).then(console.log)`
  return execFileSync(process.execPath, ['--input-type=module', '-e', script, folder], { encoding: 'utf8' }).trim()
}

describe('a second open', () => {
  test('by any spelling is refused, and the first keeps its lock', async () => {
    const store = level()
    await store.open()
    const link = join(tempFolder(), 'link')
    symlinkSync(store.path, link)
    for (const path of [store.path, link, `${store.path}/.`, relative('.', store.path)]) {
      await expect(level(path).open()).rejects.toMatchObject(LOCKED)
    }
    expect(openElsewhere(store.path, 'classic-level')).toBe('LEVEL_LOCKED')
    await store.close()
    await level(link).open()
  })

  test('from another process is refused, even after LOCK was read', async () => {
    const store = level()
    await store.open()
    readFileSync(join(store.path, 'LOCK'))
    expect(openElsewhere(store.path, 'cairnstore')).toBe('ERR_LOCKED')
  })

  test('is refused while datastore-level has the folder, which keeps its lock', async () => {
    const folder = tempFolder()
    const theirs = new TheirDatastore(folder)
    await theirs.open()
    const before = readdirSync(folder)
    const store = level(folder)
    await expect(store.open()).rejects.toMatchObject(LOCKED)
    await expect(store.open({ salvage: true })).rejects.toMatchObject(LOCKED)
    expect(readdirSync(folder)).toEqual(before)
    expect(openElsewhere(folder, 'cairnstore')).toBe('ERR_LOCKED')
    expect(openElsewhere(folder, 'classic-level')).toBe('LEVEL_LOCKED')
    await theirs.close()
    await store.open()
  })

  test('at the same moment leaves one winner', async () => {
    const folder = join(tempFolder(), 'new')
    const opens = await Promise.allSettled([1, 2, 3].map(() => level(folder).open()))
    expect(opens.map((each) => each.reason?.code).sort()).toEqual(['ERR_LOCKED', 'ERR_LOCKED', undefined])
  })

  test('by any program is refused, even after this process has copied the folder', async () => {
    const store = level()
    await store.open()
    copyOf(store.path)
    expect(openElsewhere(store.path, 'cairnstore')).toBe('ERR_LOCKED')
    expect(openElsewhere(store.path, 'classic-level')).toBe('LEVEL_LOCKED')
    await expect(new ClassicLevel(`${store.path}/.`).open()).rejects.toMatchObject({ cause: { code: 'LEVEL_LOCKED' } })
  })

  test('is refused while a worker thread has the store, and works once that is terminated', async () => {
    const folder = tempFolder()
    const worker = new Worker(
      `const { workerData, parentPort } = require('node:worker_threads')
      import('cairnstore/level').then(async ({ LevelDatastore }) => {
        await (globalThis.store = new LevelDatastore(workerData)).put('/a', Buffer.from('1'))
        parentPort.on('message', () => {}).postMessage('open')
      })`,
      { eval: true, workerData: folder },
    )
    await once(worker, 'message')
    await expect(level(folder).open()).rejects.toMatchObject(LOCKED)
    await worker.terminate()
    expect(await contents(level(folder))).toEqual({ '/a': '1' })
  })
})

describe('when the lock files of an open store are deleted', () => {
  const deleteLocks = (folder) => ['LOCK', 'cairnstore.lock'].forEach((name) => rmSync(join(folder, name)))

  test('the command is refused, and what the app writes next outlives a kill', async () => {
    const folder = tempFolder()
    const script = `const store = new (await import('cairnstore/level')).LevelDatastore(process.argv[1])
      await store.put('/before', Buffer.from('1'))
      process.on('message', () => store.put('/after', Buffer.from('2'), { sync: true }).then(() => process.send('put')))
      process.send('open')`
    const stdio = ['ignore', 'inherit', 'inherit', 'ipc']
    const app = spawn(process.execPath, ['--input-type=module', '-e', script, folder], { stdio })
    onTestFinished(() => void app.kill('SIGKILL'))
    await once(app, 'message')
    deleteLocks(folder)

    const second = await cairnstore('put', folder, '/second', { input: 'x' })
    expect(second).toMatchObject({ status: 4, stderr: expect.stringContaining('is in use') })
    app.send('put')
    await once(app, 'message')
    app.kill('SIGKILL')
    await once(app, 'exit')
    expect(await contents(level(folder))).toEqual({ '/before': '1', '/after': '2' })
  })

  test('the next write keeps other programs out again', async () => {
    const store = level()
    await store.open()
    deleteLocks(store.path)
    await Promise.all(['/a', '/b', '/c'].map((key) => store.put(key, bytes('1'))))
    expect(openElsewhere(store.path, 'classic-level')).toBe('LEVEL_LOCKED')
    await gc(store)
    await store.close()
    expect(await contents(level(store.path))).toEqual({ '/a': '1', '/b': '1', '/c': '1' })
  })

  const STOPPED = { ...LOCKED, message: expect.stringContaining('another program has opened') }

  describe.each(['has the store', 'has come and gone'])('and another program %s', (when) => {
    test.each([
      ['a put', (store) => expect(store.put('/late', noise(0, 5e6))).rejects.toMatchObject(STOPPED)],
      ['sync', (store) => expect(store.sync()).rejects.toMatchObject(STOPPED)],
      ['gc', (store) => expect(gc(store)).rejects.toMatchObject({ code: 'ERR_MAINTENANCE' })],
      ['close', (store) => store.close()],
    ])('%s acknowledges no write, and changes none of its files', async (_, act) => {
      const store = level()
      await store.put('/ours', bytes('1'))
      deleteLocks(store.path)
      // Under another spelling, LevelDB does not know that this process has it open.
      const other = new ClassicLevel(`${store.path}/.`)
      await other.put('/theirs', '2')
      if (when === 'has come and gone') await other.close()
      // Reading LOCK would drop that program's lock.
      const files = () => readdirSync(store.path).map((name) => [name, statSync(join(store.path, name)).mtimeMs])
      const before = files()

      await act(store)
      await store.close()
      expect(files()).toEqual(before)
      await other.close()
      await store.open()
      expect(await contents(store)).toEqual({ '/ours': '1', '/theirs': '2' })
    })
  })

  test('a write during which another program came is not acknowledged, and reads stop too', async () => {
    const store = level()
    await store.open()
    const write = ChainedBatch.prototype._write
    const spy = vi.spyOn(ChainedBatch.prototype, '_write').mockImplementationOnce(function (options) {
      deleteLocks(store.path)
      openElsewhere(store.path, 'classic-level')
      return write.call(this, options)
    })
    onTestFinished(() => spy.mockRestore())
    await expect(store.put('/a', bytes('1'))).rejects.toMatchObject(STOPPED)
    await expect(store.get('/a')).rejects.toMatchObject(STOPPED)
  })
})

test('a store whose folder was deleted acknowledges no write, and does not make it anew', async () => {
  const store = level(join(tempFolder(), 'data'))
  await store.open()
  rmSync(store.path, { recursive: true })
  const gone = { code: 'ERR_IO', message: expect.stringContaining('moved or deleted') }
  await expect(store.put('/a', bytes('1'))).rejects.toMatchObject(gone)
  await store.close()
  expect(existsSync(store.path)).toBe(false)
})
