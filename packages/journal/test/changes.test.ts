import { cpSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { exclusive, gc, snapshot } from 'cairnstore'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { brief, briefs, collect, commitRange, newJournal, put, remove } from '../../../test/journal/support.js'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, settle, text } from '../../../test/support/values.js'
import { list } from '../src/listing.js'

const CURSOR = { code: 'ERR_CURSOR' }
const manyPuts = (count, size, prefix = '/many') =>
  Array.from({ length: count }, (_, index) => put(`${prefix}/${String(index).padStart(5, '0')}`, 'x'.repeat(size)))
const bytesIn = ({ changes = [] }) => changes.reduce((sum, { value }) => sum + (value?.length ?? 0), 0)
const next = async (stream) => brief((await stream.next()).value)

describe('the listing', () => {
  test('gives each row its own watermark unless that is final, then the first checkpoint', async () => {
    const journal = newJournal()
    await commitRange(journal, 1, 4)
    await journal.rollbackTo(3)
    await journal.put('/plain', bytes('p'))
    await journal.finalize(1)
    const [data, checkpoint, ...rest] = await collect(journal.changes())
    expect(brief(data)).toBe('data /plain=p@3 /rows/1=1a@-1 /rows/2=2a@2 /rows/3=3a@3 /tip=3a@3')
    expect(checkpoint).toEqual({ count: 1, kind: 'checkpoint', cursor: await journal.head(), finalized: 1 })
    expect([data.nextCheckpoint, rest]).toEqual([checkpoint.cursor, []])
  })

  test('finds the same watermarks when their keys do not fit in memory at once', async () => {
    const journal = newJournal()
    for (let watermark = 0; watermark < 40; watermark++) {
      await journal.commit([put(`/k/${(watermark * 7) % 40}`, `${watermark}`)], { watermark })
    }
    const state = JSON.parse(text(await journal.child.get('/.cairnstore/journal/head')))
    await using view = await snapshot(journal.child)
    const rows = (await collect(list(view, state, {}, {}, 500))).flat()
    expect(rows).toHaveLength(40)
    expect(rows.map(({ watermark }) => `${watermark}`)).toEqual(rows.map(({ value }) => text(value)))
  })

  test('has no gap or repeat, whatever is written, undone and pruned meanwhile', async () => {
    const journal = newJournal(undefined, { keepBytes: 0 })
    await journal.batch(manyPuts(600, 1000))
    await commitRange(journal, 1, 2)
    const listed = await contents(journal)
    const stream = journal.changes({ live: true })
    const seen = [(await stream.next()).value]
    await journal.rollbackTo(1)
    await journal.commit([remove('/many/00599'), put('/many/00000', 'new')], { watermark: 2 })
    await journal.finalize(2)
    expect((await gc(journal)).ran[0].result.notes[0]).toContain('an open stream')
    while (seen.at(-1).kind === 'data') seen.push((await stream.next()).value)
    expect(seen.length).toBeGreaterThan(2)
    expect(seen.flatMap(({ changes = [] }) => changes).map(({ key, value }) => [key, text(value)])).toEqual(
      Object.entries(listed),
    )
    expect([await next(stream), await next(stream), await next(stream), await next(stream)]).toEqual([
      'rewind 1 /rows/2=-@1 /tip=1a@1',
      'checkpoint 1',
      'data /many/00599=-@2 /many/00000=new@2',
      'checkpoint 2',
    ])
  })
})

describe('tokens', () => {
  test('each resumes exactly, also across rewinds and a restart', async () => {
    const journal = newJournal()
    const { token } = await journal.head()
    await commitRange(journal, 1, 4)
    await journal.rollbackTo(3)
    await commitRange(journal, 4, 5, 'b')
    await journal.rollbackTo(2)
    await journal.put('/plain', bytes('p'))
    const all = await collect(journal.changes({ from: token }))
    await journal.close()
    await journal.open()
    for (const { kind, cursor, count } of all.slice(0, -1)) {
      if (kind !== 'checkpoint') continue
      const rest = all.slice(count + 1).map((message, index) => ({ ...message, count: index }))
      expect(await collect(journal.changes({ from: cursor.token }))).toEqual(rest)
    }
    expect(await briefs(journal.changes({ from: all.at(-1).cursor.token }))).toEqual(['checkpoint 2'])
  })

  test('delete at 6, prune to 6, resume just before it: CursorError; unpruned: the delete', async () => {
    const journal = newJournal(undefined, { keepBytes: 0 })
    const { token } = await commitRange(journal, 1, 5)
    const after = await journal.commit([remove('/rows/1')], { watermark: 6 })
    await journal.finalize(5)
    await gc(journal)
    expect(await briefs(journal.changes({ from: token }))).toEqual(['data /rows/1=-@6', 'checkpoint 6'])
    await journal.finalize(6)
    await gc(journal)
    await expect(collect(journal.changes({ from: token }))).rejects.toMatchObject(CURSOR)
    expect(await briefs(journal.changes({ from: after.token }))).toEqual(['checkpoint 6'])
  })

  test('hold one at 20, put back a copy from 10, write on to 25: CursorError', async () => {
    const [folder, copy] = [join(tempFolder(), 'data'), join(tempFolder(), 'copy')]
    const journal = newJournal(new LevelDatastore(folder))
    const at10 = await commitRange(journal, 1, 10)
    await journal.close()
    cpSync(folder, copy, { recursive: true })
    await journal.open()
    const at20 = await commitRange(journal, 11, 20)
    await journal.close()
    rmSync(folder, { recursive: true })
    cpSync(copy, folder, { recursive: true })
    await journal.open()
    await expect(collect(journal.changes({ from: at20.token }))).rejects.toMatchObject(CURSOR)
    await commitRange(journal, 11, 25)
    await expect(collect(journal.changes({ from: at20.token }))).rejects.toMatchObject(CURSOR)
    expect(await collect(journal.changes({ from: at10.token }))).toHaveLength(30)
  })

  test('malformed and foreign ones are CursorError', async () => {
    const [journal, other] = [newJournal(), newJournal()]
    const { token } = await commitRange(journal, 1, 2)
    const foreign = (await commitRange(other, 1, 2)).token
    for (const from of [
      '',
      'Start',
      foreign,
      `${token}\n`,
      token.slice(0, -1),
      token.replace('j1', 'j2'),
      token.replace('-2-', '-02-'),
    ]) {
      await expect(collect(journal.changes({ from }))).rejects.toMatchObject(CURSOR)
    }
    for (const options of [{ from: 5 }, { live: 'yes' }, { prefix: 1 }, null]) {
      await expect(collect(journal.changes(options))).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
    }
  })
})

describe('checkpoints', () => {
  test('come by bytes on a stream whose prefix matches nothing', async () => {
    const journal = newJournal()
    const { token } = await journal.head()
    for (let round = 0; round < 40; round++) await journal.batch(manyPuts(10, 10_000))
    const messages = await briefs(journal.changes({ from: token, prefix: '/nothing' }))
    expect(new Set(messages)).toEqual(new Set(['checkpoint -1']))
    expect(messages.length).toBeGreaterThanOrEqual(4)
  })

  test('come by time for a slow reader, and never before their data', async () => {
    const journal = newJournal()
    const { token } = await journal.head()
    const heads = []
    for (let round = 0; round < 4; round++) {
      await journal.put(`/${round}`, new Uint8Array(200_000))
      heads.push((await journal.head()).token)
    }
    vi.useFakeTimers({ toFake: ['performance'] })
    onTestFinished(() => void vi.useRealTimers())
    let rows = 0
    const checkpoints = []
    for await (const message of journal.changes({ from: token })) {
      if (message.kind === 'data') {
        rows += message.changes.length
        vi.advanceTimersByTime(2000)
      } else {
        checkpoints.push(message.cursor.token)
        expect(message.cursor.token).toBe(heads[rows - 1])
      }
    }
    expect(checkpoints).toEqual([heads[1], heads[3]])
  })

  test('never call final what a rewind further on undoes', async () => {
    const journal = newJournal()
    const { token } = await commitRange(journal, 1, 1)
    await commitRange(journal, 2, 2)
    await journal.rollbackTo(1)
    await commitRange(journal, 2, 2, 'b')
    await journal.finalize(2)
    const checkpoints = (await collect(journal.changes({ from: token }))).filter(({ kind }) => kind === 'checkpoint')
    expect(checkpoints.map(({ cursor, finalized }) => [cursor.id, finalized])).toEqual([
      ['2a', undefined],
      ['1a', undefined],
      ['2b', 2],
    ])
  })
})

test('a big commit and its rewind come in bounded messages', async () => {
  const journal = newJournal()
  const first = await journal.commit(manyPuts(1500, 1000), { watermark: 1 })
  const second = await journal.commit(manyPuts(1500, 999), { watermark: 2 })
  await journal.rollbackTo(1)
  const messages = await collect(journal.changes({ from: first.token }))
  const of = (kind) => messages.filter((message) => message.kind === kind)
  expect(Math.max(...messages.map(bytesIn))).toBeLessThanOrEqual(256 * 1024)
  expect(messages.map(({ kind }) => kind[0]).join('')).toMatch(/^d{6,}cr{6,}c$/)
  for (const { nextCheckpoint } of of('data')) expect(nextCheckpoint).toEqual(second)
  for (const { backTo } of of('rewind')) expect(backTo).toEqual(first)
  expect(of('rewind').reduce((sum, message) => sum + bytesIn(message), 0)).toBe(1500 * 1000)
})

describe('a live stream', () => {
  test('from now begins with a checkpoint, and hears of writes, finality and rewinds outside its prefix', async () => {
    const journal = newJournal()
    await commitRange(journal, 1, 2)
    const stream = journal.changes({ from: 'now', live: true, prefix: 'mine/' })
    expect(await next(stream)).toBe('checkpoint 2')
    const waiting = next(stream)
    await journal.batch([put('/mine'), put('/mine/a', '1'), put('/miner/a')])
    expect([await waiting, await next(stream)]).toEqual(['data /mine/a=1@2', 'checkpoint 2'])
    await journal.finalize(2)
    expect((await stream.next()).value.finalized).toBe(2)
    await commitRange(journal, 3, 3)
    await journal.rollbackTo(2)
    expect([await next(stream), await next(stream), await next(stream)]).toEqual([
      'checkpoint 3',
      'rewind 2',
      'checkpoint 2',
    ])
  })

  test('blocks no job, and close ends it with ClosedError wherever it is', async () => {
    const child = new MemoryDatastore()
    await child.open()
    const journal = newJournal(child)
    await journal.batch(manyPuts(600, 1000))
    const [listing, idle] = [journal.changes({ live: true }), journal.changes({ from: 'now', live: true })]
    await Promise.all([listing.next(), idle.next()])
    const waiting = idle.next().catch((error) => error)
    await gc(journal)
    await exclusive(journal, () => journal.put('/.cairnstore/other', bytes('1')))
    await journal.close()
    await expect(collect(journal.changes())).rejects.toMatchObject({ code: 'ERR_CLOSED' })
    await journal.open()
    expect(await waiting).toMatchObject({ code: 'ERR_CLOSED' })
    await expect(listing.next()).rejects.toMatchObject({ code: 'ERR_CLOSED' })
  })

  test('rejects with the reason of an abort, and then keeps nothing from gc', async () => {
    const journal = newJournal(undefined, { keepBytes: 0 })
    const controller = new AbortController()
    const stream = journal.changes({ from: 'now', live: true, signal: controller.signal })
    const { cursor } = (await stream.next()).value
    await journal.put('/a', bytes('1'))
    controller.abort('enough')
    await settle()
    await gc(journal)
    await expect(collect(journal.changes({ from: cursor.token }))).rejects.toMatchObject(CURSOR)
    await expect(stream.next()).rejects.toBe('enough')
  })
})
