import { fork } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import {
  ChecksumDatastore,
  ConflictError,
  IOError,
  MirrorDatastore,
  RetryDatastore,
  WrappingDatastore,
  check,
  json,
  scrub,
  snapshot,
  transaction,
  typed,
} from 'cairnstore'
import { declare } from 'cairnstore/kit'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { PostgresDatastore } from 'cairnstore/postgres'
import { SqliteDatastore } from 'cairnstore/sqlite'
import pDefer from 'p-defer'
import { describe, expect, onTestFinished, test } from 'vitest'
import { Disk, dieAfter, full, isRecord, states } from '../../packages/mirror/test/mirror-parts.js'
import { postgresHelpers } from '../integration/servers/postgres.js'
import { tempFolder } from '../support/folders.js'
import { freshName, usePostgres } from '../support/servers.js'
import { stored } from '../support/stored.js'
import { bytes, contents, text } from '../support/values.js'

const server = usePostgres()
const { optionsFor } = postgresHelpers(server)

const locked = { code: 'ERR_LOCKED', message: expect.stringContaining('The mirror is open for writing') }
const inFolder =
  (BackEnd, folder = tempFolder()) =>
  () =>
    new BackEnd(folder)
/** Each gives a function that makes another instance on the same data. */
const PLACES = {
  sqlite: () => inFolder(SqliteDatastore),
  lmdb: () => inFolder(LmdbDatastore),
  level: () => inFolder(LevelDatastore),
  postgres(options = optionsFor(freshName())) {
    return () => new PostgresDatastore(options)
  },
}

/** Gives a function that makes another mirror of the same two places. */
function mirrorsOf(...types) {
  const places = types.map((type) => PLACES[type]())
  return (wrap = (disk) => new ChecksumDatastore(disk)) => {
    const disks = places.map((place) => new Disk(place()))
    const mirror = new MirrorDatastore(disks.map(wrap))
    onTestFinished(() => mirror.close())
    return Object.assign(mirror, { disks })
  }
}

test.each([SqliteDatastore, LmdbDatastore])('two processes lose none of 600 increments (%#)', async (BackEnd) => {
  const root = tempFolder()
  const sides = ['0', '1'].map((name) => new BackEnd(join(root, name)))
  await using mirror = new MirrorDatastore(sides)
  await mirror.open()
  await mirror.close()
  const children = [0, 1].map(() =>
    fork(new URL('incrementing.js', import.meta.url), [sides[0].traits.type, root, '300'], {
      execArgv: ['--no-warnings'],
    }),
  )
  onTestFinished(() => children.forEach((child) => child.kill()))
  const exits = Promise.all(children.map((child) => once(child, 'exit')))
  await Promise.all(children.map((child) => once(child, 'message')))
  for (const child of children) child.send('start')
  expect((await exits).map(([code]) => code)).toEqual([0, 0])

  await mirror.open()
  expect(await typed(mirror, json).get('/count')).toBe(600)
  expect([(await scrub(mirror)).findings, states(mirror)]).toEqual([[], ['current', 'current']])
})

describe.each(['sqlite', 'lmdb', 'postgres'])('a second mirror of two %s stores', (type) => {
  test('reads, is refused writes and scrubs, and takes over when the first closes', async () => {
    const create = mirrorsOf(type, type)
    const [first, second] = [create(), create()]
    await first.put('/a', bytes('1'))
    await second.open()
    await first.put('/b', bytes('2'))
    const stored = () => Promise.all(first.disks.map((disk) => disk.query().toArray()))
    const before = await stored()

    expect(await contents(second)).toEqual({ '/a': '1', '/b': '2' })
    await expect(second.put('/c', bytes('3'))).rejects.toMatchObject(locked)
    await expect(second.scrub()).rejects.toMatchObject(locked)
    expect(await stored()).toEqual(before)

    await first.close()
    await second.put('/c', bytes('3'))
    await second.close()
    await first.open()
    expect([(await scrub(first)).findings, states(first)]).toEqual([[], ['current', 'current']])
    expect(await contents(first)).toEqual({ '/a': '1', '/b': '2', '/c': '3' })
  })
})

test('jobs beside a busy writer neither harm the sides nor find fault with them', async () => {
  const create = mirrorsOf('sqlite', 'lmdb')
  const writer = create()
  await writer.open()
  let count = 0
  const write = () => writer.put(`/k/${count++ % 20}`, bytes(String(count)))
  /** The writer moves on between any two reads of the visitor. */
  class Outrun extends WrappingDatastore {
    async get(key, options) {
      const value = await super.get(key, options)
      for (let times = 0; times < 3; times++) await write()
      return value
    }
  }
  for (const options of [{}, { readOnly: true }]) {
    const visitor = create((disk) => new Outrun(new ChecksumDatastore(disk)))
    await visitor.open(options)
    expect((await visitor.check()).findings).toEqual([])
    expect((await visitor.scrub({ dryRun: true })).findings).toEqual([])
    await visitor.close()
  }
  await expect(scrub(create())).rejects.toMatchObject({ errors: [locked] })
  await writer.close()
  await writer.open()
  expect([(await scrub(writer)).findings, states(writer)]).toEqual([[], ['current', 'current']])
})

test('a dry run does not take a write that is under way for damage', async () => {
  const create = mirrorsOf('sqlite', 'sqlite')
  const writer = create()
  await writer.open()
  const held = pDefer()
  let written
  class Overtaken extends WrappingDatastore {
    async *scan(range, options) {
      writer.disks[1].beforeWrite = ([{ key }]) => (isRecord(key) ? undefined : held.promise)
      written ??= writer.put('/a', bytes('1'))
      await expect.poll(() => writer.disks[0].has('/a')).toBe(true)
      yield* super.scan(range, options)
    }
  }
  const visitor = create((disk) => new Overtaken(new ChecksumDatastore(disk)))
  await visitor.open({ readOnly: true })
  await expect(visitor.scrub({ dryRun: true }).finally(held.resolve)).rejects.toMatchObject(locked)
  await written
})

test.each([{}, { readOnly: true }])(
  'a reader opened with %j leaves a side that the writer has left',
  async (options) => {
    const create = mirrorsOf('sqlite', 'sqlite')
    const [writer, reader] = [create(), create()]
    await writer.put('/a', bytes('old'))
    await reader.open(options)
    writer.disks[0].beforeWrite = full
    await writer.put('/a', bytes('new'))

    await using view = await snapshot(reader)
    expect([text(await view.get('/a')), await contents(reader)]).toEqual(['new', { '/a': 'new' }])
    await expect(check(reader)).rejects.toThrow('Side 0 is stale')
    writer.disks[0].beforeWrite = undefined
    await scrub(writer)
    expect([text(await reader.get('/a')), states(reader)]).toEqual(['new', ['current', 'current']])
  },
)

test('whoever takes over finishes the write that the writer before left half done', async () => {
  const create = mirrorsOf('sqlite', 'sqlite')
  const [first, second] = [create(), create()]
  await first.put('/a', bytes('old'))
  await second.open()
  // Both records are written, and the value on one side.
  dieAfter(first.disks, 3)
  await expect(first.put('/a', bytes('new'))).rejects.toThrow('killed')
  await first.close()

  await second.put('/b', bytes('2'))
  expect([await contents(second), (await scrub(second)).findings]).toEqual([{ '/a': 'new', '/b': '2' }, []])
})

test('a commit that takes over checks its ranges only once it is the writer', async () => {
  const create = mirrorsOf('sqlite', 'sqlite')
  const [first, second] = [create(), create()]
  await first.open()
  await second.open()
  second.disks[0].beforeWrite = async () => {
    second.disks[0].beforeWrite = undefined
    await first.put('/seats/ann', bytes('1'))
    await first.close()
  }
  await transaction(second, async (tx) => {
    if ((await tx.queryKeys({ prefix: '/seats' }).toArray()).length === 0) tx.put('/seats/bob', bytes('1'))
  })
  expect(await second.queryKeys().toArray()).toEqual(['/seats/ann'])
})

test('a writer whose connections broke, and who was replaced meanwhile, writes no more', async () => {
  const create = mirrorsOf('postgres', 'postgres')
  const [first, second] = [create(), create()]
  await first.put('/a', bytes('1'))
  await server.sql(`SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'`)
  await second.put('/a', bytes('2'))
  await expect(first.put('/a', bytes('3'))).rejects.toMatchObject(locked)
  expect([text(await first.get('/a')), states(first)]).toEqual(['2', ['current', 'current']])
})

test('a second writer does not go on with the shared side while the other is locked', async () => {
  const create = mirrorsOf('level', 'sqlite')
  const first = create()
  await first.put('/a', bytes('1'))
  await expect(create().put('/a', bytes('2'))).rejects.toMatchObject({ code: 'ERR_LOCKED' })
  expect([await contents(first), (await scrub(first)).findings]).toEqual([{ '/a': '1' }, []])
})

test('a retry on a shared side outlasts a passing failure of its record', async () => {
  const mirror = mirrorsOf('sqlite', 'sqlite')((disk) => new RetryDatastore(disk, { minDelayMs: 0 }))
  await mirror.open()
  let failures = 3
  mirror.disks[0].beforeWrite = () => {
    if (failures-- > 0) throw new IOError('busy', { transient: true })
  }
  await mirror.put('/a', bytes('1'))
  expect(states(mirror)).toEqual(['current', 'current'])
})

test('a mirror is opened only to read, unless one of its sides can keep other writers out', async () => {
  const [first, second] = [new MemoryDatastore(), new MemoryDatastore()]
  for (const side of [first, second]) await side.open()
  declare(first, { shared: true })
  {
    await using guarded = new MirrorDatastore([first, second])
    await guarded.put('/a', bytes('1'))
    await expect(guarded.batch([], { expect: [{ key: '/a', value: undefined }] })).rejects.toThrow(ConflictError)
  }

  declare(second, { shared: true })
  const before = await contents(stored(first))
  await using unguarded = new MirrorDatastore([first, second])
  await expect(unguarded.put('/a', bytes('2'))).rejects.toThrow('No side of the mirror can keep other writers out')
  await unguarded.open({ readOnly: true })
  expect([await contents(unguarded), await contents(stored(first))]).toEqual([{ '/a': '1' }, before])
})
