import { describe, expect, test } from 'vitest'
import {
  ChecksumDatastore,
  MeasureDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  WrappingDatastore,
  scrub,
  snapshot,
} from 'cairnstore'
import { restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { backupOf, code, filled, streamOf } from '../../packages/backup/test/support.js'
import { bytes, contents } from '../support/values.js'

const memory = () => new MemoryDatastore()
const journal = (child = memory()) => new JournalDatastore(child)
const watermarkOf = async (journal) => (await journal.head()).watermark

const STACKS = {
  top: (journal) => journal,
  measured: (journal) => new MeasureDatastore(journal),
  mounted: (journal) => new MountDatastore({ '/index': journal, '/': memory() }),
  'mounted twice over': (journal) => new MountDatastore({ '/': new MountDatastore({ '/index': journal }) }),
  'mounted and unwrapped': (journal) => new NamespaceDatastore(new MountDatastore({ '/x': journal }), '/x'),
  'beside blocks': (journal) => new MountDatastore({ '/': journal, '/blocks': memory() }),
  checksummed: (journal) => new ChecksumDatastore(journal),
  namespaced: (journal) => new NamespaceDatastore(journal, '/tenant'),
}

/** `/index/k` is "one" at watermark 1 and "two" at 2. */
async function withHistory(stack, ...journals) {
  for (const [watermark, value] of [
    [1, 'one'],
    [2, 'two'],
  ]) {
    for (const each of journals) await each.commit([], { watermark })
    await stack.put('/index/k', bytes(value))
  }
  return stack
}

async function restoreAcross(from, to, options?) {
  const [source, target] = [journal(), journal()]
  const stack = STACKS[to](target)
  await target.commit([], { watermark: 70 })
  await stack.put('/index/old', bytes('gone'))
  const data = await backupOf(await withHistory(STACKS[from](source), source))
  expect((await restore(streamOf(data), stack, { replace: true, ...options })).entries).toBe(1)
  expect(await contents(stack)).toEqual({ '/index/k': 'two' })
  expect((await scrub(stack)).findings).toEqual([])
  return { stack, target }
}

test.each([
  ['top', 'measured'],
  ['mounted', 'mounted twice over'],
  ['mounted and unwrapped', 'top'],
  ['beside blocks', 'beside blocks'],
  ['beside blocks', 'top'],
  ['checksummed', 'checksummed'],
])("a journal's records go from %s to %s", async (from, to) => {
  const { stack, target } = await restoreAcross(from, to)
  expect(await watermarkOf(target)).toBe(2)
  await target.rollbackTo(1)
  expect(await contents(stack)).toEqual({ '/index/k': 'one' })
})

test.each([
  ['top', 'mounted'],
  ['mounted', 'top'],
  ['top', 'beside blocks'],
  ['top', 'checksummed'],
  ['checksummed', 'top'],
  ['namespaced', 'top'],
])('a journal starts afresh from %s to %s', async (from, to) => {
  expect(await watermarkOf((await restoreAcross(from, to, { ignoreHead: true })).target)).toBe(-1)
})

test('a journal beneath a namespace keeps its history, and gives none of it away', async () => {
  const shared = await filled({ '/neighbour/k': 'secret' }, journal())
  expect((await backupOf(new NamespaceDatastore(shared, '/tenant'))).includes('secret')).toBe(false)
  const { stack, target } = await restoreAcross('top', 'namespaced')
  expect(await watermarkOf(target)).toBe(70)
  await target.rollbackTo(69)
  expect(await contents(stack)).toEqual({})
})

test('a target without a journal gets the data alone', async () => {
  const source = journal()
  const target = memory()
  await restore(streamOf(await backupOf(await withHistory(source, source))), target)
  expect(await contents(target)).toEqual({ '/index/k': 'two' })
})

test.each([
  ['the journal', (store) => store],
  ['a read-only view', (store) => new ReadOnlyDatastore(store)],
  ['a snapshot', snapshot],
])('the records in a backup of %s are those of its instant', async (_, view) => {
  const [source, target] = [journal(), journal()]
  const saving = backupOf(await view(await withHistory(source, source)))
  await source.commit([{ type: 'delete', key: '/index/k' }], { watermark: 3 })
  await restore(streamOf(await saving), target)
  expect([await watermarkOf(target), await contents(target)]).toEqual([2, { '/index/k': 'two' }])
})

test("a journal's records that were saved as data are refused by a journal, and taken by a back end", async () => {
  const child = memory()
  const source = journal(child)
  await withHistory(source, source)
  const data = await backupOf(child)
  const target = await filled({ '/old': 'kept' }, journal())
  await expect(restore(streamOf(data), target, { replace: true })).rejects.toMatchObject(
    code('ERR_INVALID_KEY', '/.cairnstore/journal'),
  )
  expect(await contents(target)).toEqual({ '/old': 'kept' })
  const bare = memory()
  await restore(streamOf(data), bare)
  expect(await watermarkOf(journal(bare))).toBe(2)
})

describe('a mirror', () => {
  class Breakable extends MemoryDatastore {
    _batch(operations, options) {
      return this.broken ? Promise.reject(new Error('dead disk')) : super._batch(operations, options)
    }
  }

  test('keeps its generation out of a backup', async () => {
    const mirror = await filled({ '/k': 'v' }, new MirrorDatastore([memory(), memory()]))
    expect(await backupOf(mirror)).toEqual(await backupOf(await filled({ '/k': 'v' })))
  })

  test('of journals is saved from a side that is current, and put back on every side', async () => {
    const disk = new Breakable()
    const sides = [journal(disk), journal()]
    const source = await withHistory(new MirrorDatastore(sides), ...sides)
    disk.broken = true
    await sides[1].commit([], { watermark: 3 })
    await source.put('/index/k', bytes('three'))

    const targets = [journal(), journal()]
    const target = new MirrorDatastore(targets)
    await restore(streamOf(await backupOf(source)), target)
    expect(await Promise.all(targets.map(watermarkOf))).toEqual([3, 3])
    expect([await contents(target), (await scrub(target)).findings]).toEqual([{ '/index/k': 'three' }, []])
  })

  test('with a failed side takes a restore, and heals afterwards', async () => {
    const disk = new Breakable()
    const target = await filled({ '/old': '1' }, new MirrorDatastore([disk, memory()]))
    disk.broken = true
    await target.put('/old', bytes('2'))
    await restore(streamOf(await backupOf(await filled({ '/k': 'v' }))), target, { replace: true })
    disk.broken = false
    await scrub(target)
    expect(await contents(disk, { gt: '/.cairnstore0' })).toEqual({ '/k': 'v' })
  })
})

test("each of several journals under an app's own wrapper gets its own records", async () => {
  const create = () => {
    const journals = [journal(), journal()]
    return { journals, stack: new WrappingDatastore(journals) }
  }
  const [source, target] = [create(), create()]
  for (const [index, each] of source.journals.entries()) await each.commit([], { watermark: 10 + index })
  await restore(streamOf(await backupOf(source.stack)), target.stack)
  expect(await Promise.all(target.journals.map(watermarkOf))).toEqual([10, 11])
})
