import { randomBytes } from 'node:crypto'
import { execFileSync } from 'node:child_process'
import {
  chmodSync,
  createWriteStream,
  lstatSync,
  readFileSync,
  readdirSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { PassThrough, Readable, Writable } from 'node:stream'
import { describe, expect, test, vi } from 'vitest'
import { BaseDatastore, MountDatastore, NamespaceDatastore, WrappingDatastore, exclusive, snapshot } from 'cairnstore'
import { backup, restore, verifyBackup } from 'cairnstore/backup'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, latch, settle } from '../../../test/support/values.js'
import { backupOf, closedAfterTest, code, filled, ownTempFolder, streamOf } from './support.js'

const FRAME = 256 * 1024
const STACKS = {
  memory: () => new MemoryDatastore(),
  level: () => new LevelDatastore(tempFolder()),
  flatfs: () => new FlatfsDatastore(tempFolder()),
  mounts: () =>
    new MountDatastore({
      '/': new NamespaceDatastore(new LevelDatastore(tempFolder()), '/app'),
      '/foo': new FlatfsDatastore(tempFolder()),
    }),
}
const many = (count, size) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`/${index}`, String(index).padEnd(size, '.')]))

async function restored(data) {
  const target = new MemoryDatastore()
  await restore(streamOf(data), target)
  return contents(target)
}

/** Takes one chunk, and then no more until it is let go. */
function stalling() {
  const [reached, release] = [latch(), latch()]
  const chunks = []
  const stream = new Writable({
    write(chunk, _, done) {
      chunks.push(chunk)
      reached.open()
      void release.opened.then(() => done())
    },
  })
  return { stream, chunks, reached: reached.opened, release: release.open }
}

describe('a round trip', () => {
  const keys = [
    '/foo',
    '/foo/a',
    '/FOO',
    '/foobar',
    '/a//b',
    '/../out',
    '/\0',
    '/a/日',
    '/a/😀',
    '/a/～',
    '/\ufffd',
    '/.cairnstore/x',
  ]
  const values = { ...Object.fromEntries(keys.map((key) => [key, key])), '/empty': '' }

  test.each(Object.keys(STACKS))('from %s gives the same in every stack', async (from) => {
    const file = join(tempFolder(), 'backup')
    const summary = await backup(await filled(values, closedAfterTest(STACKS[from]())), file)
    expect(summary).toEqual({ entries: 13, bytes: statSync(file).size })
    expect(await verifyBackup(file)).toEqual(summary)
    for (const create of Object.values(STACKS)) {
      const target = closedAfterTest(create())
      expect(await restore(file, target)).toEqual(summary)
      expect(await contents(target)).toEqual(values)
    }
  })

  test.each(['none', 'deflate'])('keeps items that end anywhere near the edge of a frame (%s)', async (compression) => {
    const random = randomBytes(3 * FRAME)
    const sizes = [...Array.from({ length: 36 }, (_, index) => FRAME - 40 + index), 2 * FRAME - 9, 3 * FRAME]
    for (const size of sizes) {
      const [source, target] = [await filled({ '/b': 'after' }), new MemoryDatastore()]
      await source.put('/a', random.subarray(0, size))
      await restore(streamOf(await backupOf(source, { compression })), target)
      expect(Buffer.compare(await target.get('/a'), random.subarray(0, size))).toBe(0)
      expect(await contents(target, { gt: '/a' })).toEqual({ '/b': 'after' })
    }
  })

  test('keeps an empty store, and the longest key', async () => {
    expect(await restored(await backupOf(new MemoryDatastore()))).toEqual({})
    const values = { [`/${'日'.repeat(1365)}`]: 'x' }
    expect(await restored(await backupOf(await filled(values)))).toEqual(values)
  })

  test('works from a stream that comes byte by byte, through a pipe, and from a named pipe', async () => {
    const source = await filled(values)
    const data = await backupOf(source)
    const summary = { entries: 13, bytes: data.length }
    expect(await verifyBackup(Readable.from(Array.from(data, (byte) => Uint8Array.of(byte))))).toEqual(summary)

    const pipe = new PassThrough()
    expect(await Promise.all([backup(source, pipe), restore(pipe, new MemoryDatastore())])).toEqual([summary, summary])

    const fifo = join(tempFolder(), 'fifo')
    execFileSync('mkfifo', [fifo])
    await expect(backup(source, fifo)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'give a stream'))
    const target = new MemoryDatastore()
    await Promise.all([backup(source, createWriteStream(fifo)), restore(fifo, target)])
    expect(await contents(target)).toEqual(values)
  })

  test('is smaller with compression, and reports its progress', async () => {
    const source = await filled(many(100, 10_000))
    const seen = []
    const onProgress = (progress) => seen.push(progress)
    const data = await backupOf(source, { compression: 'deflate', onProgress })
    expect(data.length).toBeLessThan(50_000)
    await restore(streamOf(data), new MemoryDatastore(), { onProgress })
    for (const phase of ['backup', 'verify', 'restore']) {
      const steps = seen.filter((progress) => progress.phase === phase)
      expect(steps[0].entries).toBeLessThan(100)
      expect(steps.at(-1)).toMatchObject({ entries: 100, bytes: data.length })
    }
    expect(seen.at(-1).totalBytes).toBe(data.length)
  })
})

test.each(Object.keys(STACKS))('a backup of %s holds the writes called before it, and none after', async (name) => {
  const store = closedAfterTest(STACKS[name]())
  const file = join(tempFolder(), 'backup')
  await Promise.all([
    filled({ '/a': '1', '/foo/b': '1' }, store),
    backup(store, file),
    filled({ '/a': '2', '/foo/c': '2' }, store),
    store.delete('/foo/b'),
  ])
  expect(await restored(readFileSync(file))).toEqual({ '/a': '1', '/foo/b': '1' })
})

test('a backup of a snapshot holds its instant', async () => {
  const store = await filled({ '/k': 'old' })
  const view = await snapshot(store)
  await store.delete('/k')
  expect(await restored(await backupOf(view))).toEqual({ '/k': 'old' })
  expect(await contents(view)).toEqual({ '/k': 'old' })
})

describe('while the destination stalls', () => {
  test('reading stops, writers go on, and old values go to a private folder that is removed', async () => {
    const values = many(200, 100_000)
    const store = await filled(values, closedAfterTest(STACKS.flatfs()))
    const temp = ownTempFolder()
    const { stream, chunks, reached, release } = stalling()
    let read = 0
    const done = backup(store, stream, { maxBytes: 500_000, onProgress: ({ bytes }) => (read = bytes) })
    await reached
    expect(readdirSync(temp)).toEqual([])
    for (const key of Object.keys(values)) await store.put(key, bytes('new'))
    expect(read).toBeLessThan(5 * FRAME)
    expect(readdirSync(temp).map((name) => statSync(join(temp, name)).mode & 0o777)).toEqual([0o700])
    release()
    await done
    expect(readdirSync(temp)).toEqual([])
    expect(await restored(Buffer.concat(chunks))).toEqual(values)
  })

  test('a large value goes out in pieces', async () => {
    const { stream, chunks, release } = stalling()
    release()
    await backup(await filled(many(1, 10 * FRAME)), stream)
    expect(Math.max(...chunks.map(({ length }) => length))).toBeLessThan(FRAME + 100)
  })

  test.each([
    ['an abort', ({ controller }) => controller.abort(Object.assign(new Error('stop'), { code: 'MINE' })), 'MINE'],
    ['closing the store', ({ store }) => store.close(), 'ERR_CLOSED'],
    ['its failure', ({ stream }) => stream.destroy(new Error('gone')), 'ERR_IO'],
    ['its early close', ({ stream }) => stream.destroy(), 'ERR_IO'],
  ])('%s ends the backup, which leaves nothing behind', async (_, interrupt, expected) => {
    const store = await filled(many(40, 100_000), closedAfterTest(STACKS.flatfs()))
    const temp = ownTempFolder()
    const { stream, reached } = stalling()
    const controller = new AbortController()
    const outcome = backup(store, stream, { maxBytes: 0, signal: controller.signal }).catch((error) => error)
    await reached
    await store.delete('/9')
    expect(readdirSync(temp)).toHaveLength(1)
    await interrupt({ controller, store, stream })
    expect(await outcome).toMatchObject({ code: expected })
    expect(stream.destroyed).toBe(true)

    await store.open()
    const reads = vi.spyOn(store, '_get')
    await store.delete('/8')
    expect([reads.mock.calls, readdirSync(temp)]).toEqual([[], []])
  })
})

describe('a stream', () => {
  test('that was ended, or is ended half way, is no success', async () => {
    const store = await filled(many(20, 100_000))
    const ended = new PassThrough().resume().end()
    await settle()
    await expect(backup(store, ended)).rejects.toMatchObject(code('ERR_IO'))
    const halfWay = new PassThrough().once('data', () => halfWay.end())
    await expect(backup(store, halfWay)).rejects.toMatchObject(code('ERR_IO'))
  })

  test('that fails in its last flush is no success', async () => {
    const stream = new Writable({ write: (_chunk, _, done) => done(), final: (done) => done(new Error('disk full')) })
    await expect(backup(new MemoryDatastore(), stream)).rejects.toMatchObject(code('ERR_IO', 'disk full'))
  })

  test('that cannot open fails the backup, even while that waits for a job', async () => {
    const store = new MemoryDatastore()
    const [started, end] = [latch(), latch()]
    const job = exclusive(store, () => (started.open(), end.opened))
    await started.opened
    const stream = createWriteStream(join(tempFolder(), 'missing', 'backup'))
    await expect(backup(store, stream)).rejects.toMatchObject(code('ERR_IO', 'ENOENT'))
    end.open()
    await job
  })
})

describe('a file', () => {
  test('appears under its name only when it is complete', async () => {
    const folder = tempFolder()
    const seen = new Set()
    const onProgress = () => readdirSync(folder).forEach((name) => seen.add(name))
    await backup(await filled(many(10, 100_000)), join(folder, 'nightly'), { onProgress })
    expect([...seen]).toEqual([expect.stringMatching(/^nightly\..*\.partial$/)])
    expect(readdirSync(folder)).toEqual(['nightly'])
  })

  test('replaces an earlier backup, through a link and with its permissions', async () => {
    const folder = tempFolder()
    const [file, link] = [join(folder, '日'.repeat(85)), join(folder, 'latest')]
    await backup(await filled({ '/k': 'old' }), file)
    chmodSync(file, 0o600)
    symlinkSync(file, link)
    await backup(await filled({ '/k': 'new' }), link)
    expect(await restored(readFileSync(file))).toEqual({ '/k': 'new' })
    expect([statSync(file).mode & 0o777, lstatSync(link).isSymbolicLink()]).toEqual([0o600, true])
  })

  test('that holds an earlier backup is kept if the new one fails', async () => {
    class Failing extends WrappingDatastore {
      async *scan(range, options) {
        yield* super.scan(range, options)
        throw new Error('bad sector')
      }
    }
    const folder = tempFolder()
    const store = await filled(many(10, 100_000))
    await backup(store, join(folder, 'backup'))
    const before = fingerprint(folder)
    await expect(backup(new Failing(store), join(folder, 'backup'))).rejects.toMatchObject(code('ERR_IO', 'bad sector'))
    expect(fingerprint(folder)).toEqual(before)
  })

  test('replaces nothing else', async () => {
    const folder = tempFolder()
    writeFileSync(join(folder, 'notes'), 'precious')
    const before = fingerprint(folder)
    for (const [path, expected] of [
      [join(folder, 'notes'), code('ERR_INVALID_ARGUMENT', 'not a cairnstore backup')],
      [folder, code('ERR_INVALID_ARGUMENT', 'folder')],
      [join(folder, 'new/'), code('ERR_INVALID_ARGUMENT', 'folder')],
      [join(folder, 'missing', 'backup'), code('ERR_IO', 'folder does not exist')],
    ]) {
      await expect(backup(new MemoryDatastore(), path)).rejects.toMatchObject(expected)
    }
    expect(fingerprint(folder)).toEqual(before)
  })
})

test.each([[['/b', '/a']], [['/a', '/a']], [['a']]])('a back end that lists %j fails the backup', async (keys) => {
  class Wrong extends BaseDatastore {
    _get() {}
    _snapshot = () => ({ close() {} })
    async *_scan() {
      yield keys.map((key) => ({ key, value: bytes('') }))
    }
  }
  await expect(backupOf(new Wrong({ type: 'wrong' }))).rejects.toMatchObject(code('ERR_CORRUPT', 'listed'))
})

test('bad arguments are refused, and nothing is created', async () => {
  const folder = tempFolder()
  const [store, file] = [new LevelDatastore(join(folder, 'store')), join(folder, 'backup')]
  for (const call of [
    () => backup({}, file),
    () => backup(file, store),
    () => backup(store),
    () => backup(store, ''),
    () => backup(store, streamOf(bytes(''))),
    () => backup(store, file, { compression: 'zip' }),
    () => backup(store, file, { maxBytes: -1 }),
    () => backup(store, file, { onProgress: true }),
    () => restore(store, file),
    () => restore(bytes('x'), store),
    () => restore(file, store, { replace: 'yes' }),
    () => verifyBackup(),
  ]) {
    await expect(call()).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT'))
  }
  await expect(backup(store, file, { signal: AbortSignal.abort('no') })).rejects.toBe('no')
  expect(readdirSync(folder)).toEqual([])
})
