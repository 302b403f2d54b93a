import { check, key, scrub } from 'cairnstore'
import { IndexingDatastore } from 'cairnstore/indexes'
import { BlockFollower } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'
import { expect, test } from 'vitest'
import { newJournal } from '../../../test/journal/support.js'
import { bytes, contents, text } from '../../../test/support/values.js'

const block = (number, branch = 'a', parent = branch) => ({
  number,
  hash: `${number}${branch}`,
  parentHash: `${number - 1}${parent}`,
})
const chain = (from, to) => Array.from({ length: to - from + 1 }, (_, at) => block(from + at))

async function apply({ number }, tx) {
  tx.put('/sum', bytes(String(Number(text(await tx.get('/sum')) ?? 0) + number)))
  tx.put(key('last', number % 7), bytes(String(number)))
  tx.delete(key('last', (number + 3) % 7))
}

function setUp(own = apply, journal = newJournal()) {
  const follower = new BlockFollower(journal, { apply: own })
  return { journal, follower, sum: async () => Number(text(await journal.get('/sum'))) }
}

async function messagesOf(journal, from) {
  const all = []
  for await (const message of journal.changes({ from })) all.push(message)
  return all
}

test('it leaves what handle would, in few commits, and a replica gets the latest values', async () => {
  const [one, other, replica] = [setUp(), setUp(), new MemoryDatastore()]
  await replicate(one.journal, replica)
  const { token } = await one.journal.head()
  expect(await one.follower.backfill(chain(1, 1200))).toBe(1201)
  for (const each of chain(1, 1200)) await other.follower.handle(each)

  const wanted = await contents(other.journal)
  expect(await contents(one.journal)).toEqual(wanted)
  expect(await one.journal.head()).toMatchObject({ watermark: 1200, id: '1200a' })
  expect(await one.journal.finalized()).toBe(1200)
  const commits = (await messagesOf(one.journal, token)).filter(({ kind }) => kind === 'data').length
  expect(commits).toBeGreaterThan(1)
  expect(commits).toBeLessThan(100)
  await replicate(one.journal, replica)
  expect(await contents(replica, { gte: '/a' })).toEqual(wanted)
  expect([(await check(one.journal)).findings, (await scrub(one.journal)).findings]).toEqual([[], []])
})

test('it keeps no old values', async () => {
  const { journal, follower } = setUp((_, tx) => tx.put('/a', bytes('new')))
  await journal.put('/a', bytes('an old value'))
  const mentions = async () =>
    (await journal.child.query().toArray()).filter(({ value }) => Buffer.from(value).includes('an old'))
  const [, record] = await mentions().then((all) => all.reverse())
  await follower.backfill(chain(1, 3))
  expect(await mentions()).toEqual([record])
})

test('large blocks end a commit early', async () => {
  const { journal, follower } = setUp(({ number }, tx) => tx.put(key('big', number), new Uint8Array(3 << 20)))
  const { token } = await journal.head()
  await follower.backfill(chain(1, 4))
  const cursors = (await messagesOf(journal, token)).flatMap(({ cursor }) => cursor?.watermark ?? [])
  expect(cursors).toContain(2)
})

test('it takes an async source, an empty one, and blocks that are stored already', async () => {
  const { follower, sum } = setUp()
  expect(await follower.backfill([])).toBeUndefined()
  async function* slowly() {
    yield* chain(1, 5)
  }
  expect(await follower.backfill(slowly())).toBe(6)
  expect([await follower.backfill(chain(2, 3)), await follower.backfill(chain(1, 10)), await sum()]).toEqual([
    6, 11, 55,
  ])
})

test('handle goes on after it, and knows which blocks are final', async () => {
  const { follower, sum } = setUp()
  await follower.backfill(chain(1, 5))
  await follower.backfill(chain(6, 10))
  for (const each of chain(1, 10)) expect(await follower.handle(each)).toBe(11)
  await follower.handle(block(11))
  expect([await follower.handle(block(11, 'b', 'a')), await sum()]).toEqual([12, 66])
  for (const fork of [block(11, 'c'), block(10, 'b', 'a'), block(9, 'b', 'a'), block(6, 'b')]) {
    await expect(follower.handle(fork)).rejects.toMatchObject({ name: 'FinalityError' })
  }
})

test('a head on another branch is refused until fallBack', async () => {
  const { journal, follower, sum } = setUp()
  await follower.backfill(chain(1, 2))
  await follower.handle(block(3, 'b', 'a'))
  const before = await contents(journal.child)
  await expect(follower.backfill(chain(4, 5))).rejects.toThrow(/Block 4 .* that lacks the stored block 3\. .*fallBack/)
  await expect(follower.backfill(chain(1, 5))).rejects.toThrow(/Block 3 .* that lacks the stored block 3\./)
  await expect(follower.backfill(chain(5, 6))).rejects.toThrow('Block 5 leaves a gap after the head, which is block 3.')
  expect(await contents(journal.child)).toEqual(before)
  expect([await follower.backfill(chain(await follower.fallBack(), 5)), await sum()]).toEqual([6, 15])
})

function* failingSource() {
  yield* chain(1, 4)
  throw new Error('The node is away.')
}

async function failingAt5(given, tx) {
  await apply(given, tx)
  if (given.number === 5) throw new Error('Block 5 is odd.')
}

test.each([
  ['a gap', () => [...chain(1, 4), block(6)], apply, 'does not follow block 4 ("4a")'],
  ['another branch', () => [...chain(1, 4), block(5, 'b')], apply, 'whose parent is "4b"'],
  ['a block without a hash', () => [...chain(1, 4), { number: 5 }], apply, "The block's hash must be a string"],
  ['an error of the source', failingSource, apply, 'The node is away.'],
  ['an error of apply', () => chain(1, 9), failingAt5, 'Block 5 is odd.'],
])('after %s, just the blocks before it are stored', async (_name, source, own, message) => {
  const { follower, sum } = setUp(own)
  await expect(follower.backfill(source())).rejects.toThrow(message)
  expect([await follower.next(), await sum()]).toEqual([5, 10])
})

test('a block that an index refuses is found among the others', async () => {
  const indexes = { byName: { prefix: '/names', codec: 'json', fields: ['name'], unique: true } }
  const { follower, journal } = setUp(
    ({ number }, tx) => tx.put(key('names', number), bytes(JSON.stringify({ name: number % 10 }))),
    newJournal(new IndexingDatastore(new MemoryDatastore(), indexes)),
  )
  await expect(follower.backfill(chain(1, 15))).rejects.toMatchObject({ name: 'UniqueError', key: key('names', 11) })
  expect([await follower.next(), (await journal.queryKeys().toArray()).length]).toEqual([11, 10])
})

test.each(['handle', 'backfill'])('%s applies a block anew if a plain write changed what it read', async (method) => {
  let hasWritten = false
  const { journal, follower, sum } = setUp(async (given, tx) => {
    await apply(given, tx)
    if (given.number !== 2 || hasWritten) return
    hasWritten = true
    await journal.put('/sum', bytes(String(100 + ((await sum()) || 0))))
  })
  if (method === 'backfill') await follower.backfill(chain(1, 4))
  else for (const each of chain(1, 4)) await follower.handle(each)
  expect(await sum()).toBe(110)
})

test('an abort ends the wait for a block, and then the source', async () => {
  const { follower } = setUp()
  const stop = new AbortController()
  let [arrive, hasEnded] = [undefined, false]
  async function* source() {
    try {
      yield* chain(1, 2)
      await new Promise((resolve) => ((arrive = resolve), stop.abort(new Error('Enough.'))))
      yield block(3)
    } finally {
      hasEnded = true
    }
  }
  await expect(follower.backfill(source(), { signal: stop.signal })).rejects.toThrow('Enough.')
  arrive()
  await expect.poll(() => hasEnded).toBe(true)
  expect(await follower.backfill(chain((await follower.next()) ?? 1, 3))).toBe(4)
})

test.each([undefined, 5, block(1), Promise.resolve([])])('%o is no iterable', async (blocks) => {
  await expect(setUp().follower.backfill(blocks)).rejects.toThrow('blocks must be an iterable')
})
