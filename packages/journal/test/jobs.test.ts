import { ChecksumDatastore, check, gc, scrub } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, test } from 'vitest'
import { briefs, collect, commitRange, newJournal, put } from '../../../test/journal/support.js'
import { bytes, contents, text } from '../../../test/support/values.js'

const RECORDS = '/.cairnstore/journal'
const HEAD = `${RECORDS}/head`
const numbered = (kind, number) => `${RECORDS}/${kind}/${String(number).padStart(16, '0')}`
const keysOf = (journal, kind) => journal.child.queryKeys({ prefix: `${RECORDS}/${kind}` }).toArray()

describe('gc', () => {
  test('prunes only what is final, and a rollback to there still works', async () => {
    const journal = newJournal(undefined, { keepBytes: 0 })
    await journal.put('/big', new Uint8Array(100_000))
    await commitRange(journal, 1, 6)
    await gc(journal)
    expect([(await keysOf(journal, 'log')).length, await keysOf(journal, 'extra')]).toEqual([6, []])
    await journal.finalize(4)
    const before = await contents(journal.child)
    expect((await gc(journal, { dryRun: true })).ran[0].result.notes[0]).toMatch(/^Would prune 4 records/)
    expect(await contents(journal.child)).toEqual(before)
    await gc(journal)
    expect([(await keysOf(journal, 'log')).length, (await keysOf(journal, 'mark')).length]).toEqual([2, 3])
    await journal.rollbackTo(4)
    expect([(await journal.head()).id, text(await journal.get('/tip'))]).toEqual(['4a', '4a'])
    await scrub(journal)
  })

  test('keeps the newest keepBytes of final history', async () => {
    const journal = newJournal(undefined, { keepBytes: 25_000 })
    for (let round = 0; round < 10; round++) await journal.put('/k', new Uint8Array(10_000))
    await gc(journal)
    expect(await keysOf(journal, 'log')).toEqual([8, 9, 10].map((position) => numbered('log', position)))
  })

  test('keeps an undone branch whole, or not at all', async () => {
    const journal = newJournal(undefined, { keepBytes: 600 })
    await commitRange(journal, 1, 1)
    const { token } = await commitRange(journal, 2, 9)
    await journal.rollbackTo(1)
    await journal.finalize(1)
    expect((await gc(journal)).ran[0].result.notes[0]).toMatch(/^Pruned 1 records/)
    expect((await briefs(journal.changes({ from: token, prefix: '/rows' })))[0].split(' ')).toHaveLength(2 + 8)
  })
})

describe('damage', () => {
  const copy = (from, to) => async (child) => child.put(to, await child.get(from))
  const cut = (key) => async (child) => child.put(key, (await child.get(key)).subarray(0, -1))
  const DAMAGE = [
    ['the newest record is missing', check, (child) => child.delete(numbered('log', 4))],
    ['an older record is missing', check, (child) => child.delete(numbered('log', 2))],
    ['a record lies beyond the head', check, copy(numbered('log', 4), numbered('log', 5))],
    ['the newest record is another', check, copy(numbered('log', 3), numbered('log', 4))],
    ['a mark lies above the head', check, copy(numbered('mark', 3), numbered('mark', 9))],
    ["the head's mark is missing", check, (child) => child.delete(numbered('mark', 3))],
    ['the head record is gone', check, (child) => child.delete(HEAD)],
    ["an older commit's mark is missing", scrub, (child) => child.delete(numbered('mark', 2))],
    ['a record is cut short', scrub, cut(numbered('log', 2))],
    ['a large value is missing', scrub, (child) => child.delete(`${numbered('extra', 1)}/value-0`)],
  ]

  test.each(DAMAGE)('is found where %s, and salvage keeps the data', async (_name, job, damage) => {
    const journal = newJournal()
    await journal.put('/big', new Uint8Array(20_000))
    const { token } = await commitRange(journal, 1, 3)
    const data = await contents(journal)
    await job(journal)
    await damage(journal.child)
    const damaged = await contents(journal.child)
    await expect(job(journal)).rejects.toMatchObject({ report: { findings: [{ repaired: false, path: 'journal' }] } })
    await job(journal, { dryRun: true, salvage: true })
    expect(await contents(journal.child)).toEqual(damaged)

    expect((await job(journal, { salvage: true })).findings).toMatchObject([{ repaired: true }])
    expect([await contents(journal), (await journal.head()).id]).toEqual([data, '3a'])
    await expect(collect(journal.changes({ from: token }))).rejects.toMatchObject({ code: 'ERR_CURSOR' })
    await commitRange(journal, 4, 4)
    await journal.rollbackTo(3)
    await gc(journal)
    await scrub(journal)
    expect(await contents(journal)).toEqual(data)
  })

  test('a stream or a rollback that meets a missing record rejects, and skips nothing', async () => {
    const journal = newJournal()
    const { token } = await commitRange(journal, 1, 1)
    await commitRange(journal, 2, 3)
    await journal.child.delete(numbered('log', 2))
    await expect(collect(journal.changes({ from: token }))).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    await expect(journal.rollbackTo(1)).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    expect(text(await journal.get('/tip'))).toBe('3a')
  })

  test('a rollback to a commit whose successor has lost its mark rejects, and undoes nothing', async () => {
    const journal = newJournal()
    await commitRange(journal, 1, 3)
    await journal.child.delete(numbered('mark', 2))
    await expect(journal.rollbackTo(1)).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    expect(text(await journal.get('/tip'))).toBe('3a')
  })

  test.each([
    ['is missing', (memory) => memory, (memory) => memory.delete(HEAD)],
    ['is not JSON', (memory) => memory, (memory) => memory.put(HEAD, bytes('{'))],
    ['fails its checksum', (memory) => new ChecksumDatastore(memory), cut(HEAD)],
  ])('a head record that %s stops open, until it is salvaged', async (_name, wrap, damage) => {
    const memory = new MemoryDatastore()
    await memory.open()
    const journal = newJournal(wrap(memory))
    await commitRange(journal, 1, 2)
    await journal.close()
    await damage(memory)
    await expect(journal.open()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
    await journal.open({ salvage: true })
    expect((await check(journal)).findings).toMatchObject([{ repaired: true }])
    expect([(await journal.head()).watermark, text(await journal.get('/tip'))]).toEqual([-1, '2a'])
  })

  test('an unknown format version is refused untouched, salvage or not', async () => {
    const child = new MemoryDatastore()
    await child.open()
    await child.batch([put(HEAD, '{"version":3}')])
    await expect(newJournal(child).open({ salvage: true })).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    expect(await contents(child)).toEqual({ [HEAD]: '{"version":3}' })
  })
})
