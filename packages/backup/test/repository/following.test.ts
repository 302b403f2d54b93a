import { randomBytes } from 'node:crypto'
import { hostname } from 'node:os'
import {
  ChecksumDatastore,
  ExpiringDatastore,
  MountDatastore,
  NamespaceDatastore,
  expiresAt,
  gc,
  scrub,
} from 'cairnstore'
import { BlockFollower, JournalDatastore, journalOf } from 'cairnstore/journal'
import { seal, unseal } from 'cairnstore/kit'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { describe, expect, test, vi } from 'vitest'
import { tempFolder } from '../../../../test/support/folders.js'
import { bytes, contents, latch, text } from '../../../../test/support/values.js'
import { DAY, HOUR, catchUp, clockAt, holding, journaled, puts, repositoryIn, restored } from './support.js'

const spansOf = async (repository) => (await repository.list()).spans.map(({ from, to }) => [from, to])

/** A follower that runs until the test stops it. `shipped` waits for its next round. */
function following(repository, store) {
  const stop = new AbortController()
  const errors = []
  let round = latch()
  const ended = repository.follow(store, {
    signal: stop.signal,
    onShipped: () => round.open(),
    onError: (error) => errors.push(error),
  })
  return { errors, ended, shipped: () => (round = latch()).opened, stop: () => (stop.abort(), ended) }
}

test('every millisecond restores what the store held then, and never a later write', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const store = await holding({ '/a': '0' }, journaled())
  await catchUp(repository, store)
  const model = [[new Date(), { '/a': '0' }]]
  for (const write of [
    () => store.batch(puts({ '/a': '1', '/b': '' })),
    () => store.delete('/a'),
    () => catchUp(repository, store),
    () => store.put('/c', bytes('2'), { ttlMs: DAY }),
    () => catchUp(repository, store, { backsUp: true, every: '1ms' }),
    () => store.put('/b', bytes('3')),
  ]) {
    pass(1)
    await write()
    model.push([new Date(), await contents(store)])
  }
  await catchUp(repository, store)
  expect(await spansOf(repository)).toEqual([[model[0][0], new Date()]])
  for (const [at, held] of model) {
    const copy = journaled()
    expect((await repository.restore(copy, { at })).at).toEqual(at)
    expect([await contents(copy), await expiresAt(copy, '/c')]).toEqual([
      held,
      held['/c'] && (await expiresAt(store, '/c')),
    ])
  }
})

test('a key that has since expired does not fall back to its older value', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const store = await holding({ '/a': 'for ever' }, journaled())
  await catchUp(repository, store)
  pass()
  await store.put('/a', bytes('brief'), { ttlMs: HOUR })
  await catchUp(repository, store)
  const bare = new MemoryDatastore()
  await expect(repository.restore(bare, { at: 'latest' })).rejects.toThrow(
    /does not fit the target, which is untouched/,
  )
  expect(await contents(bare)).toEqual({})
  pass(DAY)
  await repository.restore(bare, { at: 'latest', ignoreDeadlines: true })
  expect(await contents(bare)).toEqual({})
  expect([await restored(repository, 'latest'), await restored(repository, 'latest', { prefix: '/' })]).toEqual([
    {},
    {},
  ])
})

test('a restored indexer has the head of its moment, and can still follow a fork', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const indexer = (journal) =>
    new BlockFollower(journal, { apply: ({ number, hash }, tx) => tx.put(`/${number}`, bytes(hash)), confirmations: 3 })
  const store = journaled()
  const handle = async (number, hash, parentHash, on = store) => (
    pass(),
    await indexer(on).handle({ number, hash, parentHash }),
    pass()
  )
  await handle(1, '1', '0')
  await handle(2, '2a', '1')
  await catchUp(repository, store)
  const beforeFork = await handle(3, '3a', '2a')
  await handle(2, '2b', '1')
  const afterFork = await handle(3, '3b', '2b')
  for (const number of [4, 5, 6]) await handle(number, `${number}b`, `${number - 1}b`)
  await store.commit([], { watermark: 7, id: 'empty' })
  await catchUp(repository, store)

  for (const [at, id, held] of [
    [beforeFork, '3a', '1 2a 3a'],
    [afterFork, '3b', '1 2b 3b'],
  ]) {
    const copy = journaled()
    await repository.restore(copy, { at })
    expect([(await copy.head()).id, Object.values(await contents(copy)).join(' ')]).toEqual([id, held])
    await handle(2, '2c', '1', copy)
    expect([await contents(copy), (await scrub(copy)).findings]).toEqual([{ '/1': '1', '/2': '2c' }, []])
  }
  const copy = journaled()
  await repository.restore(copy, { at: 'latest' })
  expect([await copy.head(), await copy.finalized()]).toMatchObject([{ watermark: 7, id: 'empty' }, 3])
  const bare = new MemoryDatastore()
  await repository.restore(bare, { at: afterFork })
  expect(await contents(bare)).toEqual({ '/1': '1', '/2': '2b', '/3': '3b' })
})

test('commits and a rollback between a shipment and the next backup are not made twice', async () => {
  const pass = clockAt()
  const { repository, disk } = repositoryIn()
  const store = journaled()
  await catchUp(repository, store)
  pass(DAY)
  let hasWritten = false
  disk.before = async (call, [key]) => {
    if (call !== 'put' || !key.startsWith('/catalog/pins') || hasWritten) return
    hasWritten = true
    for (const watermark of [1, 2]) await store.commit(puts({ '/a': `${watermark}` }), { watermark })
    await store.rollbackTo(1)
    await store.commit(puts({ '/a': '5' }), { watermark: 5 })
    await store.finalize(5)
  }
  await catchUp(repository, store, { backsUp: true })
  pass()
  await store.put('/b', bytes('6'))
  await catchUp(repository, store)
  const copy = journaled()
  expect(await repository.restore(copy, { at: 'latest' })).toMatchObject({ entries: 1, changes: 1 })
  expect([await contents(copy), (await copy.head()).watermark]).toEqual([{ '/a': '5', '/b': '6' }, 5])
})

test('a backlog, a large commit and its rollback arrive whole, in several shipments', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const store = journaled()
  await catchUp(repository, store)
  const many = (count, size) =>
    Array.from({ length: count }, (_, at) => ({ type: 'put', key: `/${at}`, value: randomBytes(size) }))
  for (const put of many(30, 100_000)) await store.batch([put], pass(1) && {})
  const before = await store.query().toArray()
  const [committing] = [pass(), await store.commit(many(1500, 2000), { watermark: 1, id: 'large' })]
  const during = await store.query().toArray()
  pass()
  await store.rollbackTo(0)
  await catchUp(repository, store, { onShipped: undefined, backsUp: true, every: '1ms' })
  expect((await repository.verify()).shipments).toBeGreaterThan(2)
  for (const [at, wanted, id] of [
    [committing, during, 'large'],
    ['latest', before, undefined],
  ]) {
    const copy = journaled()
    await repository.restore(copy, { at })
    const found = await copy.query().toArray()
    expect([found.length, (await copy.head()).id]).toEqual([wanted.length, id])
    expect(found.every(({ value }, index) => Buffer.compare(value, wanted[index].value) === 0)).toBe(true)
  }
})

test('an idle store ships nothing, and is up to date', async () => {
  const pass = clockAt()
  const { repository, disk } = repositoryIn()
  const store = await holding({ '/a': '1' }, journaled())
  await catchUp(repository, store)
  const [keys, start] = [await disk.keys(), new Date()]
  const end = pass(HOUR)
  await catchUp(repository, store)
  expect([await disk.keys(), await spansOf(repository)]).toEqual([keys, [[start, end]]])
  expect(await restored(repository, '1m ago')).toEqual({ '/a': '1' })
})

test('a clock that is set back loses no write, and mixes no old one in', async () => {
  const pass = clockAt()
  const { repository, disk } = repositoryIn()
  const store = journaled()
  await catchUp(repository, store)
  pass(HOUR)
  await store.put('/a', bytes('1'))
  pass(-HOUR / 2)
  await store.put('/a', bytes('2'))
  await catchUp(repository, store, { backsUp: true, every: '1ms' })
  await store.put('/b', bytes('3'))
  const stop = new AbortController()
  disk.before = (call, [key]) => call === 'put' && key.startsWith('/changes') && stop.abort()
  await repository.follow(store, { signal: stop.signal })
  expect(await restored(repository, 'latest')).toEqual({ '/a': '2', '/b': '3' })
  expect(await restored(repository, '2027-01-01T00:45Z')).toEqual({})
})

describe('a repository that is down', () => {
  test('holds up no write and no gc, and catches up afterwards', async () => {
    const { repository, disk } = repositoryIn()
    const store = journaled({ keepBytes: 0 })
    await catchUp(repository, store)
    const [reached, answer] = [latch(), latch()]
    disk.before = async (call, [key]) => {
      if (!key.startsWith('/changes') || call !== 'put') return
      reached.open()
      await answer.opened
      disk.fail((_call, _keys) => follower.errors.length < 2)
      await disk.before()
    }
    await store.put('/0', bytes('x'))
    const follower = following(repository, store)
    await reached.opened
    for (let key = 1; key < 50; key++) await store.put(`/${key}`, bytes('x'))
    expect((await gc(store)).ran[0].result.notes).toEqual(['Kept 50 records that a backup repository has yet to get.'])
    answer.open()
    await follower.shipped()
    await store.put('/last', bytes('x'))
    await follower.stop()

    expect(follower.errors.map(({ message }) => message)).toEqual(['The disk is down.', 'The disk is down.'])
    expect([await restored(repository, 'latest'), (await spansOf(repository)).length]).toEqual([
      await contents(store),
      1,
    ])
    expect((await gc(store)).ran[0].result.notes.join()).toMatch(/^Pruned 51 records/)
  })

  test('has no shipment twice, when the answer to its put was lost', async () => {
    const { repository, disk } = repositoryIn()
    const store = journaled()
    await catchUp(repository, store)
    await store.commit(puts({ '/a': '1' }), { watermark: 1 })
    const { batch } = disk
    const losing = vi.spyOn(disk, 'batch').mockImplementation(async (operations, options) => {
      await batch.call(disk, operations, options)
      if (operations[0].key.startsWith('/changes')) throw (losing.mockRestore(), new Error('No answer.'))
    })
    expect(await catchUp(repository, store)).toHaveLength(1)
    expect([(await repository.verify()).shipments, await restored(repository, 'latest')]).toEqual([1, { '/a': '1' }])
  })

  test('gets the last shipment, though one that the stop cut short lands late', async () => {
    const { repository, disk } = repositoryIn()
    const store = journaled()
    await catchUp(repository, store)
    await store.put('/a', bytes('1'))
    const [stop, { batch }, shipments] = [new AbortController(), disk, []]
    vi.spyOn(disk, 'batch').mockImplementation(async (operations, options) => {
      const count = operations[0].key.startsWith('/changes') ? shipments.push(operations) : 0
      if (count === 1) await store.put('/b', bytes('2')).then(() => stop.abort())
      if (count === 2) await batch.call(disk, shipments[0])
      await batch.call(disk, operations, options)
    })
    expect(await catchUp(repository, store, { signal: stop.signal })).toEqual([])
    expect([shipments.length, await restored(repository, 'latest')]).toEqual([3, { '/a': '1', '/b': '2' }])
  })

  test('is a process warning if nobody listens', async () => {
    const { repository, disk } = repositoryIn()
    const warn = vi.spyOn(process, 'emitWarning').mockImplementation(() => disk.mend())
    disk.fail()
    await catchUp(repository, journaled(), { onError: undefined })
    expect(warn.mock.calls).toEqual([[expect.stringContaining('The disk is down.'), 'CairnstoreWarning']])
    warn.mockRestore()
  })
})

test.each([
  [
    'gc has pruned past maxBacklogBytes',
    async (store) => (await store.put('/b', randomBytes(2000)), await store.delete('/b'), gc(store)),
  ],
  ['the store was restored', (store, repository) => repository.restore(store, { at: 'latest', replace: true })],
])('after %s, it goes on with a full backup, and the gap shows', async (_, breakHistory) => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const store = await holding({ '/a': '1' }, journaled({ keepBytes: 0, maxBacklogBytes: 1000 }))
  await catchUp(repository, store)
  const [first, inGap] = [new Date(), pass()]
  await breakHistory(store, repository)
  const second = pass()
  await store.put('/c', bytes('2'))
  expect(await catchUp(repository, store)).toMatchObject([
    { code: 'ERR_CURSOR', message: expect.stringContaining('gap') },
  ])
  expect(await spansOf(repository)).toEqual([
    [first, first],
    [second, second],
  ])
  await expect(restored(repository, inGap)).rejects.toThrow('in a gap')
  expect(await restored(repository, 'latest')).toEqual({ '/a': '1', '/c': '2' })
})

describe('a second follower', () => {
  const second = {
    code: 'ERR_LOCKED',
    message: expect.stringContaining(`has a follower already: process ${process.pid}`),
  }

  test('is refused by name while the first runs, which goes on', async () => {
    const { repository } = repositoryIn()
    const store = journaled()
    await catchUp(repository, store)
    const first = following(repository, store)
    await first.shipped()
    await expect(catchUp(repository, store)).rejects.toMatchObject(second)
    await expect(catchUp(repository, store)).rejects.toMatchObject(second)
    await store.put('/a', bytes('1'))
    await first.stop()
    expect([first.errors, await restored(repository, 'latest')]).toEqual([[], { '/a': '1' }])
  })

  test('waits out the lease of one on another machine, but not of one that died here', async () => {
    const pass = clockAt()
    const { repository, disk } = repositoryIn()
    const store = journaled()
    await catchUp(repository, store)
    const leave = async (host) => {
      const lease = {
        ...JSON.parse(text(unseal('/follower', await disk.get('/follower')))),
        host,
        until: Date.now() + 30_000,
      }
      await disk.put('/follower', seal('/follower', bytes(`${JSON.stringify(lease)}\n`)))
    }
    await leave(hostname())
    expect(await catchUp(repository, store)).toEqual([])
    await leave('elsewhere')
    await expect(catchUp(repository, store)).rejects.toThrow(/on "elsewhere".*try again in 30 s/)
    pass(30_000)
    expect(await catchUp(repository, store)).toEqual([])
  })
})

test('closing the store or the repository ends a follower', async () => {
  const { repository } = repositoryIn()
  const store = journaled()
  await catchUp(repository, store)
  for (const closed of [store, repository]) {
    await store.open()
    const follower = following(repository, store)
    await follower.shipped()
    await closed.close()
    expect([await follower.ended, follower.errors]).toEqual([undefined, []])
  }
  await expect(repository.list()).rejects.toMatchObject({ code: 'ERR_CLOSED' })
})

test('a mounted journal is followed under its prefix, without the keys in memory beside it', async () => {
  const pass = clockAt()
  const { repository } = repositoryIn()
  const open = () =>
    new MountDatastore({ '/app': new JournalDatastore(new LevelDatastore(tempFolder())), '/': new MemoryDatastore() })
  await using store = await holding({ '/app/a': '1', '/scratch': 'old' }, open())
  await catchUp(repository, store)
  pass()
  await store.put('/scratch', bytes('new'))
  await journalOf(store).commit(puts({ '/b': '2' }), { watermark: 9 })
  await catchUp(repository, store)
  await using copy = open()
  await repository.restore(copy, { at: 'latest' })
  expect([await contents(copy), (await journalOf(copy).head()).watermark]).toEqual([
    { '/app/a': '1', '/app/b': '2' },
    9,
  ])
})

test.each([
  [/has none/, () => new MemoryDatastore()],
  [/has several/, () => new MountDatastore({ '/a': journaled(), '/b': journaled() })],
  [
    /does not record the keys beneath "\/files"/,
    () => new MountDatastore({ '/': journaled(), '/files': new LevelDatastore(tempFolder()) }),
  ],
  [
    /beneath the expiring wrapper/,
    () => new ExpiringDatastore(new JournalDatastore(new ChecksumDatastore(new MemoryDatastore()))),
  ],
  [/only in part/, () => new NamespaceDatastore(journaled(), '/a')],
  [/A replica's journal/, async (replica = journaled()) => (await replicate(journaled(), replica), replica)],
])('a stack that %s is not followed', async (why, make) => {
  const { repository, disk } = repositoryIn()
  await using store = await make()
  await expect(catchUp(repository, store)).rejects.toMatchObject({
    code: 'ERR_UNSUPPORTED',
    message: expect.stringMatching(why),
  })
  expect(await disk.keys()).toEqual([])
})
