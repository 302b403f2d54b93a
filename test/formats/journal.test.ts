import { readFileSync } from 'node:fs'
import { gunzipSync } from 'node:zlib'
import { ExpiringDatastore, scrub } from 'cairnstore'
import { BlockFollower } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { remoteJournal, replicate } from 'cairnstore/replica'
import { expect, test } from 'vitest'
import { listen } from '../../packages/replica/test/support.js'
import { briefs, collect, newJournal, put } from '../journal/support.js'
import { contents, text } from '../support/values.js'

// Blocks 1, 2, 3a and 3b, pruned up to block 1, which is final. The token and the replica are from just after block 1.
const sample = JSON.parse(gunzipSync(readFileSync(new URL('samples/journal/v1.json.gz', import.meta.url))).toString())

async function load(entries) {
  const store = new MemoryDatastore()
  await store.batch(Object.entries(entries).map(([key, value]) => put(key, Buffer.from(value, 'base64'))))
  return store
}

test('a journal in format 1 is read whole, resumes its token, and rolls back', async () => {
  expect(Object.keys(sample.source).join()).toMatch(/\/part-1.*\/value-0/)
  const journal = newJournal(await load(sample.source))
  await scrub(journal)
  expect(await briefs(journal.changes({ from: sample.token, prefix: '/blocks' }))).toEqual([
    'data /blocks/2=@2',
    'checkpoint 2',
    'data /blocks/3a=@3',
    'checkpoint 3',
    'rewind 2 /blocks/3a=-@2',
    'checkpoint 2',
    'data /blocks/3b=@3',
    'checkpoint 3',
  ])
  expect(await new BlockFollower(journal, { apply() {} }).fallBack()).toBe(2)
  expect(await contents(journal)).toEqual({ '/blocks/1': '', '/plain': 'before', '/tip': '1' })
})

test("a replica's record in format 1 is resumed from", async () => {
  const replica = await load(sample.replica)
  const seen = []
  await replicate(newJournal(await load(sample.source)), replica, { onCheckpoint: ({ id }) => seen.push(id) })
  expect(seen).toEqual(['2', '3a', '2', '3b'])
  expect(await contents(replica, { gte: '/a' })).toEqual({
    '/blocks/1': '',
    '/blocks/2': '',
    '/blocks/3b': '',
    '/large': 'x'.repeat(16_385),
    '/tip': '3b',
  })
})

// The same replica, without atomic batches, cut off when it had written block 3a but not its token.
test("a replica's record in format 2 is resumed from, unless the source lacks what it is ahead by", async () => {
  const ahead = JSON.parse(gunzipSync(readFileSync(new URL('samples/replica/v2.json.gz', import.meta.url))).toString())
  const [replica, source] = [await load(ahead), newJournal(await load(sample.source))]
  const narrower = { changes: (options) => source.changes({ ...options, prefix: '/blocks' }) }
  await expect(replicate(narrower, replica)).rejects.toMatchObject({ code: 'ERR_CURSOR' })
  const seen = []
  await replicate(source, replica, { onCheckpoint: ({ id }) => seen.push(id) })
  expect(seen).toEqual(['3a', '2', '3b'])
  expect(await replica.queryKeys({ prefix: '/blocks' }).toArray()).toEqual(['/blocks/1', '/blocks/2', '/blocks/3b'])
})

test('a journal in format 2, and its stream in protocol 2, have deadlines and times', async () => {
  const unzipped = (name) => gunzipSync(readFileSync(new URL(`samples/${name}.gz`, import.meta.url)))
  const { source, token } = JSON.parse(unzipped('journal/v2.json').toString())
  const journal = newJournal(new ExpiringDatastore(await load(source)))
  const url = await listen((_request, response) =>
    response.writeHead(200, { 'cairnstore-protocol': '2' }).end(unzipped('change-stream/v2.ndjson')),
  )
  for (const each of [journal, remoteJournal(url)]) {
    const changes = (await collect(each.changes({ from: token }))).flatMap((message) => message.changes ?? [])
    expect(
      changes.map(({ key, value, expiresAt, time }) => [key, text(value), expiresAt, time - 1_790_000_000_000]),
    ).toEqual([
      ['/session', 'first', 5e12, 0],
      ['/user', 'ann', undefined, 0],
      ['/session', 'second', 6e12, 1000],
      ['/session', 'first', 5e12, 2000],
      ['/session', 'lasting', undefined, 3000],
      ['/user', 'leaving', 7e12, 3000],
    ])
  }
  await journal.rollbackTo(1)
  expect((await journal.query().toArray()).map(({ expiresAt }) => expiresAt)).toEqual([5e12, undefined])
})
