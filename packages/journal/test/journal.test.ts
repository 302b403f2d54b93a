import {
  ExpiringDatastore,
  IOError,
  InvalidArgumentError,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  WrappingDatastore,
  exclusive,
  gc,
  snapshot,
  transaction,
} from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, test } from 'vitest'
import { InterceptingDatastore, briefs, commitRange, newJournal, put, remove } from '../../../test/journal/support.js'
import { bytes, contents, latch, settle, text } from '../../../test/support/values.js'

const code = (name) => ({ code: `ERR_${name}` })

describe('commits', () => {
  test('the watermark starts at -1, a commit raises it, and plain writes carry it', async () => {
    const journal = newJournal()
    const { token, ...start } = await journal.head()
    expect(start).toEqual({ watermark: -1 })
    await journal.put('/a', bytes('1'))
    expect(await journal.commit([put('/b', '2')], { watermark: 5, id: 'five' })).toEqual(await journal.head())
    await journal.delete('/a')
    expect(await journal.head()).toMatchObject({ watermark: 5, id: 'five' })
    expect(await briefs(journal.changes({ from: token }))).toEqual([
      'data /a=1@-1',
      'checkpoint -1',
      'data /b=2@5 /a=-@5',
      'checkpoint 5',
    ])
  })

  test('calls take effect in call order, whatever their keys', async () => {
    const journal = newJournal()
    const { token } = await journal.head()
    const calls = [
      journal.put('/k', bytes('1')),
      journal.put('/k', bytes('2')),
      journal.commit([put('/k', '3')], { watermark: 1 }),
      journal.get('/k'),
      journal.commit([put('/k', '4')], { watermark: 2 }),
      journal.commit([put('/other', '5')], { watermark: 3 }),
      journal.put('/last', bytes('6')),
    ]
    expect(text((await Promise.all(calls))[3])).toBe('3')
    expect((await briefs(journal.changes({ from: token }))).filter((line) => line.startsWith('data'))).toEqual([
      'data /k=1@-1 /k=2@-1',
      'data /k=3@1',
      'data /k=4@2',
      'data /other=5@3 /last=6@3',
    ])
  })

  test.each([
    [{ watermark: 3 }, 'INVALID_ARGUMENT'],
    [{ watermark: 2 }, 'INVALID_ARGUMENT'],
    [{ watermark: 4.5 }, 'INVALID_ARGUMENT'],
    [{ watermark: NaN }, 'INVALID_ARGUMENT'],
    [{ watermark: '4' }, 'INVALID_ARGUMENT'],
    [{ watermark: 4n }, 'INVALID_ARGUMENT'],
    [{ watermark: 4, id: 4 }, 'INVALID_ARGUMENT'],
    [{ watermark: 4, id: 'x'.repeat(513) }, 'LIMIT'],
    [undefined, 'INVALID_ARGUMENT'],
  ])('a commit at %o is refused, and changes nothing', async (at, name) => {
    const journal = newJournal()
    await commitRange(journal, 1, 3)
    const before = await contents(journal.child)
    await expect(journal.commit([put('/new')], at)).rejects.toMatchObject(code(name))
    expect(await contents(journal.child)).toEqual(before)
  })

  test('a commit honours expect and sync, in one batch with its record', async () => {
    const child = new InterceptingDatastore(new MemoryDatastore())
    const journal = newJournal(child)
    await journal.put('/k', bytes('old'))
    const refused = journal.commit([put('/k')], { watermark: 1 }, { expect: [{ key: '/k', value: undefined }] })
    await expect(refused).rejects.toMatchObject({ code: 'ERR_CONFLICT', key: '/k' })
    const syncs = []
    child.onBatch = (write, _operations, { sync }) => (syncs.push(sync), write())
    await journal.commit([put('/k')], { watermark: 1 }, { expect: [{ key: '/k', value: bytes('old') }], sync: true })
    await Promise.all([journal.put('/a', bytes('1')), journal.put('/b', bytes('1'), { sync: true })])
    expect(syncs).toEqual([true, true])
  })

  test('values and keys at the limits of the child are recorded, and undone', async () => {
    const journal = newJournal(new WrappingDatastore(new MemoryDatastore(), { maxValueBytes: 65_536 }))
    const sizes = []
    const keys = Array.from({ length: 6 }, (_, index) => `/${index}${'\x01'.repeat(4094)}`)
    const fill = (byte) => keys.map((key, index) => put(key, new Uint8Array(index % 2 ? 65_536 : 16_384).fill(byte)))
    await journal.commit(fill(1), { watermark: 1, id: '\x01'.repeat(512) })
    await journal.commit(fill(2), { watermark: 2 })
    await journal.rollbackTo(1)
    expect((await journal.getMany(keys)).map((value) => value.at(-1))).toEqual([1, 1, 1, 1, 1, 1])
    for await (const { value } of journal.child.query()) sizes.push(value.length)
    expect(Math.max(...sizes)).toBe(65_536)
  })
})

describe('plain writes', () => {
  test('those that wait together share a batch', async () => {
    const child = new InterceptingDatastore(new MemoryDatastore())
    const journal = newJournal(child)
    await journal.open()
    let batches = 0
    child.onBatch = (write) => (batches++, write())
    await Promise.all(Array.from({ length: 100 }, (_, index) => journal.put(`/${index % 10}`, bytes(`${index}`))))
    expect(batches).toBe(1)
    expect(text(await journal.get('/9'))).toBe('99')
  })

  test('one that a store beneath refuses, or that is aborted, does not fail the others', async () => {
    const child = new InterceptingDatastore(new MemoryDatastore())
    const journal = newJournal(child)
    await journal.open()
    child.onBatch = (write, operations) =>
      operations.some(({ key }) => key === '/bad') ? Promise.reject(new InvalidArgumentError('No.')) : write()
    const controller = new AbortController()
    const writes = ['/a', '/bad', '/b'].map((key) => journal.put(key, bytes('1')))
    writes.push(journal.put('/aborted', bytes('1'), { signal: controller.signal }))
    controller.abort()
    expect((await Promise.allSettled(writes)).map(({ status }) => status[0]).join('')).toBe('frfr')
    expect(await contents(journal)).toEqual({ '/a': '1', '/b': '1' })
  })

  test.each([true, false])(
    'after an IOError (applied: %s) the journal goes on from what is stored',
    async (applied) => {
      const child = new InterceptingDatastore(new MemoryDatastore())
      const journal = newJournal(child)
      const { token } = await journal.head()
      child.onBatch = async (write) => {
        child.onBatch = undefined
        if (applied) await write()
        throw new IOError('The connection was lost.')
      }
      await expect(journal.commit([put('/a', '1')], { watermark: 1 })).rejects.toMatchObject(code('IO'))
      await journal.commit([put('/b', '2')], { watermark: 2 })
      const first = applied ? ['data /a=1@1', 'checkpoint 1'] : []
      expect(await briefs(journal.changes({ from: token }))).toEqual([...first, 'data /b=2@2', 'checkpoint 2'])
    },
  )

  test('a batch that a retry beneath writes twice succeeds once', async () => {
    const child = new InterceptingDatastore(new MemoryDatastore())
    const journal = newJournal(child)
    const { token } = await journal.head()
    child.onBatch = (write) => write().then(write)
    await journal.put('/a', bytes('1'))
    expect(await briefs(journal.changes({ from: token }))).toEqual(['data /a=1@-1', 'checkpoint -1'])
  })

  test('transactions hold', async () => {
    const journal = newJournal()
    const add = () =>
      transaction(journal, async (tx) => tx.put('/n', bytes(`${Number(text(await tx.get('/n')) ?? 0) + 1}`)))
    await Promise.all(Array.from({ length: 20 }, add))
    expect(text(await journal.get('/n'))).toBe('20')
  })
})

describe('its records', () => {
  test('are hidden, and writes to them refused', async () => {
    const journal = newJournal()
    const head = '/.cairnstore/journal/head'
    await journal.commit([put('/!'), put('/z')], { watermark: 1 })
    expect(await journal.child.has(head)).toBe(true)
    expect([await journal.has(head), await journal.get(head), ...(await journal.getMany([head]))]).toEqual([
      false,
      undefined,
      undefined,
    ])
    expect(await journal.queryKeys({ reverse: true, limit: 2 }).toArray()).toEqual(['/z', '/!'])
    expect(await journal.queryKeys({ prefix: '/.cairnstore/journal' }).toArray()).toEqual([])
    await using view = await snapshot(journal)
    expect([await view.get(head), await view.queryKeys({ prefix: '/.cairnstore/journal' }).toArray()]).toEqual([
      undefined,
      [],
    ])
    await expect(journal.batch([put('/a'), remove(head)])).rejects.toMatchObject(code('INVALID_KEY'))
    await expect(journal.batch([], { expect: [{ key: head, value: undefined }] })).rejects.toMatchObject(
      code('INVALID_KEY'),
    )
    expect(await journal.has('/a')).toBe(false)
  })

  test("leave room for other wrappers' records, which are neither streamed nor undone", async () => {
    const journal = newJournal()
    const { token } = await journal.head()
    await journal.commit([put('/a', '1'), put('/.cairnstore/replica', 'x')], { watermark: 1 })
    expect(await briefs(journal.changes())).toEqual(['data /a=1@1', 'checkpoint 1'])
    expect(await briefs(journal.changes({ from: token }))).toEqual(['data /a=1@1', 'checkpoint 1'])
    await journal.rollbackTo(0)
    expect(await contents(journal)).toEqual({ '/.cairnstore/replica': 'x' })
  })
})

describe('rollbacks', () => {
  test('to 10, then to 8, leave exactly the state after block 8, its own writes included', async () => {
    const journal = newJournal()
    await commitRange(journal, 1, 8)
    await journal.batch([put('/plain', 'at 8'), remove('/rows/1')])
    const after8 = await contents(journal)
    await commitRange(journal, 9, 12)
    await journal.batch([put('/plain', 'at 12'), remove('/rows/2'), put('/rows/1', '')])
    await journal.rollbackTo(10)
    expect(await journal.head()).toMatchObject({ watermark: 10, id: '10a' })
    await journal.rollbackTo(8)
    expect(await contents(journal)).toEqual(after8)
  })

  test('keep the data that the store held before it had a journal', async () => {
    const child = new MemoryDatastore()
    await child.put('/tip', bytes('old'))
    const journal = newJournal(child)
    await commitRange(journal, 0, 2)
    await journal.rollbackTo(-1)
    expect(await contents(journal)).toEqual({ '/tip': 'old' })
  })

  test('never go below finality, and do nothing at or above the head', async () => {
    const journal = newJournal(undefined, { onRollback: () => expect.unreachable() })
    await commitRange(journal, 1, 5)
    await journal.finalize(3)
    const before = await contents(journal.child)
    await journal.finalize(2)
    await expect(journal.rollbackTo(2)).rejects.toMatchObject(code('FINALITY'))
    await expect(journal.finalize(6)).rejects.toMatchObject(code('INVALID_ARGUMENT'))
    await expect(journal.rollbackTo(-2)).rejects.toMatchObject(code('INVALID_ARGUMENT'))
    await journal.rollbackTo(5)
    await journal.rollbackTo(9)
    expect(await contents(journal.child)).toEqual(before)
    expect(await journal.finalized()).toBe(3)
  })

  test('to a final watermark between two commits leave no room for a commit below it', async () => {
    const journal = newJournal()
    for (const watermark of [5, 10]) await journal.commit([], { watermark })
    await journal.finalize(7)
    await journal.rollbackTo(7)
    expect((await journal.head()).watermark).toBe(5)
    await expect(journal.commit([], { watermark: 6 })).rejects.toMatchObject(code('FINALITY'))
  })

  /** Twelve keys of 1 MiB, at 1 after watermark 1 and at 2 after watermark 2. */
  async function longRollback(options?) {
    const child = new InterceptingDatastore(new MemoryDatastore())
    const journal = newJournal(child, options)
    const keys = Array.from({ length: 12 }, (_, index) => `/big/${index}`)
    for (const watermark of [1, 2]) {
      await journal.commit(
        keys.map((key) => put(key, new Uint8Array(2 ** 20).fill(watermark))),
        { watermark },
      )
    }
    const states = async (store = journal) => [...new Set((await store.getMany(keys)).map((value) => value[0]))]
    const failBatch = (number) => {
      let seen = 0
      child.onBatch = (write) => (++seen >= number ? Promise.reject(new IOError('The disk is full.')) : write())
    }
    return { child, journal, states, failBatch }
  }

  test('a long one goes in bounded steps with progress, and readers see before or after', async () => {
    const { child, journal, states } = await longRollback()
    const reads = [states()]
    const sizes = []
    child.onBatch = (write, operations) => {
      sizes.push(operations.reduce((sum, { value }) => sum + (value?.length ?? 0), 0))
      reads.push(
        states(),
        snapshot(journal).then((view) => states(view)),
      )
      return write()
    }
    const progress = []
    await journal.rollbackTo(1, { onProgress: (each) => progress.push(each) })
    expect(sizes.length).toBeGreaterThan(2)
    expect(Math.max(...sizes)).toBeLessThan(5 * 2 ** 20)
    expect(progress).toHaveLength(sizes.length)
    expect(progress.at(-1)).toEqual({ done: 1, total: 1 })
    expect(await Promise.all(reads)).toEqual([[2], ...Array(2 * sizes.length).fill([1])])
  })

  test('one that fails part of the way is never read, and the next call finishes it', async () => {
    const { child, journal, states, failBatch } = await longRollback()
    failBatch(2)
    const rollback = journal.rollbackTo(1)
    const waiting = states()
    await expect(rollback).rejects.toMatchObject(code('IO'))
    await expect(waiting).rejects.toMatchObject(code('IO'))
    expect((await states(child)).sort()).toEqual([1, 2])
    await expect(journal.query().toArray()).rejects.toMatchObject(code('IO'))
    await expect(snapshot(journal)).rejects.toMatchObject(code('IO'))
    child.onBatch = undefined
    expect(await states()).toEqual([1])
    expect((await journal.head()).watermark).toBe(1)
  })

  test('open finishes one that was cut, and then runs onRollback', async () => {
    const told = []
    const { child, journal, states, failBatch } = await longRollback({
      onRollback: async (watermark) => void told.push([watermark, await states()]),
    })
    failBatch(3)
    await expect(journal.rollbackTo(1)).rejects.toMatchObject(code('IO'))
    await journal.close()
    child.onBatch = undefined
    await journal.open()
    expect(told).toEqual([[1, [1]]])
  })

  test('an abort stops the waiting, not the rollback', async () => {
    const { journal, states } = await longRollback()
    const controller = new AbortController()
    const rollback = journal.rollbackTo(1, { signal: controller.signal, onProgress: () => controller.abort('stop') })
    await expect(rollback).rejects.toBe('stop')
    expect(await states()).toEqual([1])
  })
})

describe('onRollback', () => {
  test('runs outside the lock, once if it succeeds', async () => {
    const told = []
    const journal = newJournal(undefined, {
      async onRollback(watermark) {
        await gc(journal)
        told.push([watermark, text(await exclusive(journal, () => journal.get('/tip')))])
      },
    })
    await commitRange(journal, 1, 3)
    await journal.rollbackTo(2)
    await journal.close()
    await journal.open()
    expect(told).toEqual([[2, '2a']])
  })

  test('runs again at open if it threw, also where a parent opens the journal and the hook uses it', async () => {
    const { opened, open } = latch()
    let calls = 0
    const journal = newJournal(undefined, {
      async onRollback(watermark) {
        if (++calls === 1) throw new Error('The cache is away.')
        open([watermark, text(await parent.get('/tip'))])
      },
    })
    const parent = new MeasureDatastore(journal)
    await commitRange(journal, 1, 3)
    await expect(journal.rollbackTo(2)).rejects.toThrow('The cache is away.')
    await journal.close()
    await parent.open()
    expect(await opened).toEqual([2, '2a'])
  })

  test.each([
    [false, [1]],
    [true, []],
  ])('hears of rollbacks made without it (commits since: %s)', async (commits, expected) => {
    const child = new MemoryDatastore()
    const plain = newJournal(child)
    await commitRange(plain, 1, 3)
    await plain.rollbackTo(2)
    await plain.rollbackTo(1)
    if (commits) await commitRange(plain, 2, 2)
    await plain.close()
    const told = []
    await newJournal(child, { onRollback: (watermark) => void told.push(watermark) }).open()
    expect(told).toEqual(expected)
  })
})

describe('its place in a stack', () => {
  test('a child without atomic batches, or with small values, is refused', () => {
    const children = [
      new MountDatastore({ '/': new MemoryDatastore(), '/a': new MemoryDatastore() }),
      new WrappingDatastore(new MemoryDatastore(), { maxValueBytes: 1000 }),
    ]
    for (const child of children)
      expect(() => new JournalDatastore(child)).toThrow(expect.objectContaining(code('UNSUPPORTED')))
  })

  test('with expiry above, a sweep is a delete in the stream', async () => {
    const journal = newJournal()
    await expect(journal.put('/a', bytes('1'), { ttlMs: 5 })).rejects.toMatchObject(code('UNSUPPORTED'))
    const store = new ExpiringDatastore(journal)
    await store.put('/a', bytes('1'), { ttlMs: 0 })
    const { token } = await journal.head()
    await gc(store)
    expect(await briefs(journal.changes({ from: token }))).toEqual(['data /a=-@-1', 'checkpoint -1'])
  })

  test('a second journal on one store is refused at open, by whatever way it comes', async () => {
    const child = new MemoryDatastore()
    const first = newJournal(new NamespaceDatastore(child, '/a'))
    await commitRange(first, 1, 2)
    await newJournal(new NamespaceDatastore(child, '/b')).open()
    const second = newJournal(new NamespaceDatastore(new MeasureDatastore(child), '/a'))
    await expect(second.open()).rejects.toMatchObject(code('LOCKED'))
    await commitRange(first, 3, 3)
    await first.close()
    expect((await second.head()).id).toBe('3a')
  })

  test('a writer that another has overtaken fails without harm, and one that only reads keeps up', async () => {
    // Two back ends over one map, as two processes have over one table.
    const shared = new MemoryDatastore()
    const process = () => {
      const store = new MemoryDatastore()
      for (const name of ['get', 'getMany', 'batch', 'scan']) store[name] = shared[name].bind(shared)
      return newJournal(store)
    }
    const [first, second] = [process(), process()]
    await commitRange(first, 1, 1)
    await second.open()
    await commitRange(first, 2, 2)
    expect((await second.head()).id).toBe('2a')
    expect((await second.check()).findings).toEqual([])
    await commitRange(first, 3, 3)
    const before = await contents(shared)
    await expect(commitRange(second, 3, 3, 'b')).rejects.toMatchObject(code('LOCKED'))
    await expect(second.put('/k', bytes('1'))).rejects.toMatchObject(code('LOCKED'))
    expect(await contents(shared)).toEqual(before)
    await commitRange(first, 4, 4)
  })

  test('over a read-only store it reads and lists', async () => {
    const child = new MemoryDatastore()
    await child.put('/a', bytes('1'))
    const journal = newJournal(new ReadOnlyDatastore(child))
    expect(await briefs(journal.changes())).toEqual(['data /a=1@-1', 'checkpoint -1'])
    await expect(journal.put('/b', bytes('2'))).rejects.toMatchObject(code('READ_ONLY'))
  })

  test('commits wait for a job that has the store to itself, and close waits for them', async () => {
    const journal = newJournal()
    const { opened, open } = latch()
    const started = latch()
    const job = exclusive(journal, async () => {
      started.open()
      await opened
      await commitRange(journal, 1, 1)
    })
    await started.opened
    const later = commitRange(journal, 2, 2)
    await settle()
    open()
    await job
    await Promise.all([later, journal.close()])
    await journal.open()
    expect((await journal.head()).id).toBe('2a')
  })
})
