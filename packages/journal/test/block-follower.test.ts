import { gc } from 'cairnstore'
import { BlockFollower } from 'cairnstore/journal'
import { expect, test } from 'vitest'
import { SeededRandom } from '../../testing/src/seeded-random.js'
import { newJournal } from '../../../test/journal/support.js'
import { bytes, contents, text } from '../../../test/support/values.js'

/** Block `10a` follows `9a`, unless told otherwise. */
function block(hash, parentHash = hash.replace(/^\d+/, (number) => number - 1)) {
  return { number: parseInt(hash), hash, parentHash }
}

async function apply({ hash }, tx) {
  tx.put('/chain', bytes(`${text(await tx.get('/chain')) ?? ''} ${hash}`.trim()))
}

async function following(hashes, options = {}, journal = newJournal(undefined, { keepBytes: 0 })) {
  const follower = new BlockFollower(journal, { apply, ...options })
  await Promise.all(hashes.split(' ').map((hash) => follower.handle(block(hash))))
  return { journal, follower, chain: async () => text(await journal.get('/chain')) }
}

test('an empty journal takes any block, and each block is one commit', async () => {
  const journal = newJournal()
  const follower = new BlockFollower(journal, { apply })
  expect([await follower.next(), await follower.handle(block('7a')), await follower.next()]).toEqual([undefined, 8, 8])
  expect(await journal.head()).toMatchObject({ watermark: 7, id: '7a' })
})

test.each(['8a 9a 10a', '10a'])('apply %s, restart, receive 10b: 10a is undone', async (hashes) => {
  const { journal, chain } = await following(hashes)
  await journal.close()
  await journal.open()
  expect(await new BlockFollower(journal, { apply }).handle(block('10b', '9a'))).toBe(11)
  expect(await chain()).toBe(hashes.replace('10a', '10b'))
})

test.each([
  ['the head again', block('7a'), 8],
  ['an earlier block again', block('5a'), 8],
  ['the parent of the first', block('4a'), 8],
  ['a block long before the first', block('2b'), 8],
  ['a gap', block('9a'), 8],
  ['an unknown parent at the head', block('8b'), 7],
  ['an unknown parent further back', block('6b'), 5],
  ['an unknown parent of the first', block('5b'), 4],
])('%s changes nothing', async (_name, given, wanted) => {
  const { journal, follower } = await following('5a 6a 7a')
  const before = await contents(journal.child)
  expect(await follower.handle(given)).toBe(wanted)
  expect(await contents(journal.child)).toEqual(before)
})

test('a fork from before the first block replaces them all', async () => {
  const { follower, chain } = await following('5a 6a')
  const asked = []
  for (let number = 7; number < 8; number = await follower.handle(block(`${number}b`))) asked.push(number)
  expect([asked, await chain()]).toEqual([[7, 6, 5, 4, 5, 6, 7], '4b 5b 6b 7b'])
})

test('another block 0 replaces ours, whatever its parent', async () => {
  const { follower, chain } = await following('0a 1a')
  expect([await follower.handle(block('0b', 'other')), await chain()]).toEqual([1, '0b'])
})

test.each([false, true])('a fork below finality is FinalityError (after gc: %s)', async (pruned) => {
  const { journal, follower, chain } = await following('1a 2a 3a 4a 5a', { confirmations: 2 })
  expect(await journal.finalized()).toBe(3)
  if (pruned) await gc(journal)
  const before = await contents(journal.child)
  for (const fork of [block('3b', '2a'), block('4b'), block('2b', '1a')]) {
    await expect(follower.handle(fork)).rejects.toMatchObject({ code: 'ERR_FINALITY' })
  }
  expect([await follower.handle(block('1a')), await follower.handle(block('2a'))]).toEqual([6, 6])
  expect(await contents(journal.child)).toEqual(before)
  await follower.handle(block('4b', '3a'))
  expect(await chain()).toBe('1a 2a 3a 4b')
})

test('fallBack returns to the last final block, or to before the first', async () => {
  const final = await following('1a 2a 3a 4a', { confirmations: 2 })
  expect([await final.follower.fallBack(), await final.chain(), await final.follower.fallBack()]).toEqual([
    3,
    '1a 2a',
    3,
  ])
  const none = await following('5a 6a')
  expect([await none.follower.fallBack(), await none.chain(), await none.follower.fallBack()]).toEqual([
    5,
    undefined,
    undefined,
  ])
})

test('if apply throws, nothing of the block is stored, and its tx has ended', async () => {
  const { journal, follower, chain } = await following('1a')
  let kept
  const failing = new BlockFollower(journal, {
    async apply(given, tx) {
      await apply(given, (kept = tx))
      expect(text(await tx.get('/chain'))).toBe('1a 2a')
      throw new Error('Bad block')
    },
  })
  await expect(failing.handle(block('2a'))).rejects.toThrow('Bad block')
  expect([await chain(), await follower.next()]).toEqual(['1a', 2])
  expect(() => kept.put('/late', bytes(''))).toThrow('has ended')
})

test('a write or a rollback that comes while apply runs is not lost', async () => {
  const { journal, chain } = await following('1a 2a')
  const meanwhile = [() => journal.put('/chain', bytes('edited')), undefined, () => journal.rollbackTo(2)]
  const follower = new BlockFollower(journal, {
    async apply(given, tx) {
      if (given.number === 3) await apply(given, tx)
      await meanwhile.shift()?.()
    },
  })
  expect([await follower.handle(block('3a')), await chain()]).toEqual([4, 'edited 3a'])
  expect([await follower.handle(block('4a')), await chain()]).toEqual([3, 'edited'])
})

test('bad blocks and options are refused', async () => {
  const { journal, follower } = await following('1a')
  const INVALID = { code: 'ERR_INVALID_ARGUMENT' }
  for (const bad of [
    null,
    { ...block('2a'), number: '0x2' },
    { ...block('2a'), number: -1 },
    { number: 2, hash: '2a' },
  ]) {
    await expect(follower.handle(bad)).rejects.toMatchObject(INVALID)
  }
  for (const args of [
    [journal.child, { apply }],
    [journal, {}],
    [journal, { apply, confirmations: -1 }],
  ]) {
    expect(() => new BlockFollower(...args)).toThrow(expect.objectContaining(INVALID))
  }
})

test('it keeps to a generated chain that forks again and again', async () => {
  const random = new SeededRandom(1)
  const journal = newJournal(undefined, { keepBytes: 0 })
  let branch = []
  let highest = 0
  for (let round = 0; round < 60; round++) {
    branch = branch.slice(0, Math.max(0, highest - 5, branch.length - random.below(6)))
    for (let more = 1 + random.below(5); more > 0; more--) {
      branch.push(block(`${branch.length + 1}-${round}`, branch.at(-1)?.hash ?? 'genesis'))
    }
    highest = Math.max(highest, branch.length)
    const follower = new BlockFollower(journal, { apply, confirmations: 5 })
    for (let next = round === 0 ? branch[0] : branch.at(-1); next;) next = branch[(await follower.handle(next)) - 1]
    expect(text(await journal.get('/chain'))).toBe(branch.map(({ hash }) => hash).join(' '))
    await gc(journal)
  }
})
