import { existsSync, mkdirSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  ChecksumDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  WrappingDatastore,
  expiresAt,
  scrub,
} from 'cairnstore'
import { backup, restore, verifyBackup } from 'cairnstore/backup'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { JournalDatastore } from 'cairnstore/journal'
import { seal, unseal } from 'cairnstore/kit'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { BackupRepository } from 'cairnstore/repository'
import { Readable } from 'node:stream'
import { randomBytes } from 'node:crypto'
import { describe, expect, test, vi } from 'vitest'
import { tempFolder } from '../../../../test/support/folders.js'
import { bytes, contents, text } from '../../../../test/support/values.js'
import { keyPair } from '../age.js'
import { DAY, Disk, HOUR, MINUTE, catchUp, clockAt, holding, journaled, repositoryIn, restored } from './support.js'

const refusal = (message, code = 'ERR_INVALID_ARGUMENT') => ({ code, message: expect.stringMatching(message) })

test('each backup is listed, and restores with its deadlines', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const store = await holding({ '/a': '1' }, journaled())
  await store.put('/brief', bytes('x'), { ttlMs: HOUR })
  await store.put('/long', bytes('y'), { ttlMs: 9 * DAY })
  const first = await repository.backup(store)
  pass(DAY)
  await store.put('/a', bytes('2'))
  const { deleted, ...second } = await repository.backup(store)

  expect([first.entries, second.entries, deleted]).toEqual([3, 2, []])
  expect(await repository.list()).toEqual({
    backups: [{ ...first, deleted: undefined }, second],
    spans: [first, second].map(({ time }) => ({ from: time, to: time })),
  })
  expect(await restored(repository, first.time)).toEqual({ '/a': '1', '/long': 'y' })
  const copy = journaled()
  expect(await repository.restore(copy, { at: 'latest' })).toMatchObject({
    at: second.time,
    backup: second.id,
    changes: 0,
  })
  expect(await expiresAt(copy, '/long')).toBe(await expiresAt(store, '/long'))
  await expect(repository.restore(copy, { at: first.time })).rejects.toMatchObject(refusal(/not empty/))
  expect(await contents(store)).toEqual({ '/a': '2', '/long': 'y' })
})

test("a backup's pieces are an ordinary backup, with the spec beside them", async () => {
  const { repository, disk } = repositoryIn(undefined, { spec: '{ "version": 1 }' })
  const store = new MemoryDatastore()
  await store.put('/large', randomBytes(9_000_000))
  const { id } = await repository.backup(store)
  const entries = await disk.query({ prefix: `/backups/${id}` }).toArray()
  expect(text(entries.pop().value)).toBe('{ "version": 1 }')
  expect(entries).toHaveLength(3)
  expect(await verifyBackup(Readable.from(entries.map(({ key, value }) => unseal(key, value))))).toMatchObject({
    entries: 1,
  })
})

test('a backup that does not read back is not listed, ages nothing out, and leaves nothing', async () => {
  const pass = clockAt()
  const { repository, disk } = repositoryIn(undefined, { keep: { last: 1 } })
  const store = await holding({ '/a': '1' })
  await repository.backup(store)
  const before = await disk.keys()
  pass()
  disk.before = (call, [key]) => call === 'get' && key.startsWith('/backups/') && disk.child.put(key, bytes('rot'))
  await expect(repository.backup(store)).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
  expect(await disk.keys()).toEqual(before)
})

describe('times', () => {
  async function twoSpans() {
    vi.stubEnv('TZ', 'Europe/Oslo')
    const pass = clockAt('2027-10-30T10:00:00Z')
    const { repository } = repositoryIn()
    const store = await holding({ '/a': 'noon' }, journaled())
    await repository.backup(store)
    pass(DAY)
    await catchUp(repository, store)
    for (const minute of ['1', '2', '3']) {
      pass(MINUTE)
      await store.put('/a', bytes(minute))
    }
    pass(MINUTE)
    await catchUp(repository, store)
    pass(MINUTE)
    return repository
  }

  test('are taken as people type them', async () => {
    const repository = await twoSpans()
    const spellings = {
      noon: ['2027-10-30T12:00', '2027-10-30T10:00Z', '2027-10-31T11:00:59.999999', '2027-10-31 10:00:59,9z'],
      1: ['11:01', ' 11:01:59 ', '2027-10-31T15:31+05:30', '2027-10-31T05:01-0500', '2027-10-31T11:01+01', '3.5m ago'],
      3: ['latest', '1m ago', '90 s ago', new Date('2027-10-31T10:04Z')],
    }
    for (const [value, times] of Object.entries(spellings)) {
      for (const at of times) expect(await restored(repository, at), String(at)).toEqual({ '/a': value })
    }
  })

  test('that cannot be restored name the spans that can, with their offsets', async () => {
    const repository = await twoSpans()
    const spans = '2027-10-30T12:00:00.000+02:00; 2027-10-31T11:00:00.000+01:00 to 2027-10-31T11:04:00.000+01:00'
    const cases = {
      '2027-10-30': '2027-10-30T00:00:00.000+02:00 is before the oldest backup',
      '2027-10-30T12:00:00.001': 'is in a gap',
      '11:04:30': 'is after the newest moment',
      '11:06': 'is in the future',
    }
    for (const [at, why] of Object.entries(cases)) {
      const { code, message } = await restored(repository, at).catch((error) => error)
      expect([code, message.includes(why), message.includes(spans)], message).toEqual([
        'ERR_INVALID_ARGUMENT',
        true,
        true,
      ])
    }
    await expect(restored(repository, '02:30')).rejects.toThrow(/twice.*02:30:00.000\+02:00 or .*02:30:00.000\+01:00/)
    for (const at of [
      '',
      'yesterday',
      '10m',
      '1404',
      '2027-02-30',
      '25:00',
      '2027-03-28T02:30',
      '2027-10-31T10:00+99',
    ]) {
      await expect(restored(repository, at), at).rejects.toMatchObject(refusal(/is not a time/))
    }
    for (const at of [undefined, 5, new Date(NaN)])
      await expect(restored(repository, at)).rejects.toMatchObject(refusal(/^at must/))
    await expect(restored(repositoryIn().repository, 'latest')).rejects.toMatchObject(refusal(/has no backup/))
  })
})

describe('a repository belongs to one store', () => {
  test('neither a new store nor a drill can age its backups out, until that takes over', async () => {
    const pass = clockAt()
    const { repository, disk } = repositoryIn(undefined, { keep: { last: 1 } })
    const store = await holding({ '/a': '1' }, journaled())
    await repository.backup(store)
    const before = await contents(disk)
    const drill = journaled()
    await repository.restore(drill, { at: 'latest' })
    pass()
    for (const other of [journaled(), drill]) {
      await expect(repository.backup(other)).rejects.toMatchObject(refusal(/belongs to another store.*--take-over/))
      await expect(catchUp(repository, other)).rejects.toMatchObject(refusal(/belongs to another store/))
    }
    await expect(repository.backup(journaled(), { takeOver: true })).rejects.toMatchObject(refusal(/no keys/))
    expect(await contents(disk)).toEqual(before)

    await repository.backup(drill, { takeOver: true })
    await repository.backup(drill)
    await expect(repository.backup(store)).rejects.toMatchObject(refusal(/has taken this backup repository over/))
  })

  test('the id is hidden, and lasts through a reopen, a scrub and a restore in place', async () => {
    const folder = tempFolder()
    const { repository } = repositoryIn()
    const open = () =>
      new MountDatastore({
        '/': new ChecksumDatastore(new LevelDatastore(`${folder}/a`)),
        '/b': new LevelDatastore(`${folder}/b`),
      })
    {
      await using store = await holding({ '/a': '1', '/b/1': '2' }, open())
      await repository.backup(store)
      await backup(store, `${folder}/file`)
    }
    await using store = open()
    await restore(`${folder}/file`, store, { replace: true })
    await repository.restore(store, { at: 'latest', replace: true })
    expect((await scrub(store)).findings).toEqual([])
    expect(await repository.backup(store)).toMatchObject({ entries: 2 })
    expect(await contents(store)).toEqual({ '/a': '1', '/b/1': '2' })
  })

  test('one store may have several repositories, and each namespace its own', async () => {
    const store = await holding({ '/a/1': '1', '/b/1': '2' })
    const [a, b] = ['/a', '/b'].map((prefix) => new NamespaceDatastore(store, prefix))
    const all = [store, store, a, b].map((each) => [repositoryIn().repository, each])
    for (const [repository, each] of [...all, ...all]) await repository.backup(each)
    await expect(all[2][0].backup(b)).rejects.toThrow('another store')
  })

  test('two first backups at once both succeed', async () => {
    const { repository } = repositoryIn()
    const store = await holding({ '/a': '1' })
    await Promise.all([repository.backup(store), repository.backup(store)])
    await repository.backup(store)
    expect((await repository.list()).backups).toHaveLength(3)
  })

  test('a store that cannot keep an id is refused', async () => {
    const store = new ReadOnlyDatastore(await holding({ '/a': '1' }))
    await expect(repositoryIn().repository.backup(store)).rejects.toMatchObject(
      refusal(/cannot keep the id/, 'ERR_UNSUPPORTED'),
    )
  })
})

describe('its place', () => {
  test("is refused inside the store's own data, or where other data is", async () => {
    const folder = tempFolder()
    await using store = await holding({ '/a': '1' }, new LevelDatastore(join(folder, 'data')))
    mkdirSync(join(folder, 'data/backups'))
    symlinkSync(join(folder, 'data/backups'), join(folder, 'link'))
    for (const place of [
      new FlatfsDatastore(join(folder, 'data/new')),
      new FlatfsDatastore(join(folder, 'link')),
      new NamespaceDatastore(store, '/backups'),
    ]) {
      await using repository = new BackupRepository(place)
      await expect(repository.backup(store)).rejects.toMatchObject(refusal(/inside the store's own data/))
    }
    expect(existsSync(join(folder, 'data/new'))).toBe(false)
    const { repository, disk } = repositoryIn(await holding({ '/users/1': 'Ada' }, new Disk()))
    await expect(repository.backup(store)).rejects.toMatchObject(refusal(/holds other data, such as "\/users\/1"/))
    expect([await disk.keys(), await contents(store)]).toEqual([['/users/1'], { '/a': '1' }])
  })

  test('is created by the first backup or by init, and not once its disk has gone', async () => {
    const folder = join(tempFolder(), 'backups')
    const store = await holding({ '/a': '1' })
    await using repository = new BackupRepository(new FlatfsDatastore(folder))
    const gone = refusal(/repository is not there/, 'ERR_IO')
    await expect(repository.list()).rejects.toMatchObject(gone)
    await repository.backup(store)
    rmSync(folder, { recursive: true })
    await expect(repository.backup(store)).rejects.toMatchObject(gone)
    expect(existsSync(folder)).toBe(false)
    await repository.init()
    expect(await repository.backup(store)).toMatchObject({ entries: 1 })
  })

  test('a first backup creates it beside a listing that fails, or is aborted', async () => {
    const store = await holding({ '/a': '1' })
    for (const aborts of [false, true]) {
      const { repository } = repositoryIn(new FlatfsDatastore(join(tempFolder(), 'backups')))
      const stop = new AbortController()
      const calls = [
        repository.list({ signal: stop.signal }).catch(() => 'failed'),
        repository.init(),
        repository.backup(store),
      ]
      if (aborts) stop.abort()
      expect(await Promise.all(calls)).toMatchObject(['failed', undefined, { entries: 1 }])
    }
  })

  test('a missing store is not created to be backed up', async () => {
    const folder = join(tempFolder(), 'data')
    await expect(repositoryIn().repository.backup(new LevelDatastore(folder))).rejects.toMatchObject({
      code: 'ERR_INVALID_ARGUMENT',
    })
    expect(existsSync(folder)).toBe(false)
  })

  test('a folder serves several repositories at once, and is free between their calls', async () => {
    const folder = tempFolder()
    const store = await holding({ '/a': '1' })
    let [isDone, reads] = [false, 0]
    // Each read ends only once the next has begun, or after a while, so the folder is never idle.
    const slow = new (class extends WrappingDatastore {
      async get(key, options) {
        const [value, mine] = [await super.get(key, options), ++reads]
        for (let waits = 0; reads === mine && waits < 20; waits++) await sleep(1)
        return value
      }
    })(new FlatfsDatastore(folder))
    const [one, two] = [slow, new FlatfsDatastore(folder)].map((place) => repositoryIn(place).repository)
    await one.backup(store)
    const busy = async () => {
      while (!isDone) await one.list()
    }
    const running = [busy(), busy(), busy()]
    await sleep(50)
    const { backups } = await two.list().finally(() => (isDone = true))
    await Promise.all(running)
    expect(await restored(two, backups[0].time)).toEqual({ '/a': '1' })
    await using plain = new FlatfsDatastore(folder)
    expect(await plain.has('/repository')).toBe(true)
  })

  test('of a later version is refused untouched', async () => {
    const { repository, disk } = repositoryIn()
    const store = await holding({ '/a': '1' }, journaled())
    await repository.backup(store)
    await disk.put('/repository', seal('/repository', bytes('{"version":2}\n')))
    const before = await contents(disk)
    for (const call of [
      () => repository.backup(store, { takeOver: true }),
      () => catchUp(repository, store),
      () => repository.list(),
      () => repository.verify(),
      () => repository.init(),
      () => restored(repository, 'latest'),
    ]) {
      await expect(call()).rejects.toMatchObject(refusal(/has version 2/, 'ERR_UNSUPPORTED'))
    }
    expect(await contents(disk)).toEqual(before)
  })
})

describe('with recipients', () => {
  test('no key or value shows, and a restore needs the identity', async () => {
    const pass = clockAt()
    const { to, by } = await keyPair()
    const { repository, disk } = repositoryIn(undefined, to)
    const store = await holding({ '/users/ada': 'x' }, journaled())
    await catchUp(repository, store)
    pass()
    await store.put('/users/grace', bytes('y'))
    await catchUp(repository, store)

    const stored = await disk.query().toArray()
    const sealed = stored.filter(({ key }) => /^\/(backups|changes)\//.test(key))
    expect(sealed.map(({ value }) => Buffer.from(value).includes('age-encryption.org/v1'))).toEqual([true, true])
    expect(stored.filter(({ key, value }) => /users/.test(key + text(value)))).toEqual([])
    expect(await repository.verify()).toMatchObject({ backups: 1, shipments: 1, opened: false })
    expect(await repository.verify(by)).toMatchObject({ backups: 1, shipments: 1, opened: true })
    await expect(restored(repository, 'latest')).rejects.toMatchObject(refusal(/is encrypted. Give the identity/))
    await expect(repository.verify((await keyPair()).by)).rejects.toMatchObject(refusal(/none of the identities/))
    expect(await restored(repository, 'latest', by)).toEqual({ '/users/ada': 'x', '/users/grace': 'y' })
  })

  test('a stack that encrypts needs them or plaintext, to be followed too', async () => {
    const store = new JournalDatastore(new EncryptedDatastore(new MemoryDatastore(), { keys: [randomBytes(32)] }))
    const { repository, disk } = repositoryIn()
    await expect(repository.backup(store)).rejects.toMatchObject(refusal(/The stack encrypts/))
    await expect(catchUp(repository, store)).rejects.toMatchObject(refusal(/The stack encrypts/))
    expect(await disk.keys()).toEqual([])
    expect(await catchUp(repositoryIn(undefined, { plaintext: true }).repository, store)).toEqual([])
  })
})

test.each([
  [{ keep: {} }, /keep is empty/],
  [{ keep: { last: 0, daily: 0 } }, /keep is empty/],
  [{ keep: { dayly: 7 } }, /Did you mean daily/],
  [{ keep: { within: 48 } }, /keep.within must be a time with a unit.*not 48/],
  [{ keep: { weekly: -1 } }, /keep.weekly must/],
  [{ every: '1 day' }, /every must be.*not "1 day"/],
  [{ recipient: 'age1' }, /Did you mean recipients/],
  [{ recipients: ['age1'], plaintext: true }, /not both/],
])('the options %j are refused by name', (options, message) => {
  expect(() => new BackupRepository(new MemoryDatastore(), options)).toThrow(message)
})
