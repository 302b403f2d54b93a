import { execFile } from 'node:child_process'
import { readFileSync, realpathSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { ChecksumDatastore, CorruptError, MirrorDatastore, WrappingDatastore, scrub } from 'cairnstore'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { contents, text } from '../support/values.js'
import { copyOf, flip, keyOf, noise, tables } from '../../packages/level/test/stores.js'
import { puts } from '../../packages/mirror/test/mirror-parts.js'

const SCRIPT = fileURLToPath(new URL('killed-scrub.js', import.meta.url))
const NUMBERS = Array.from({ length: 40 }, (_, n) => n)
const valueOf = (n, age) => Buffer.from(noise(`${age} ${n}`, 3300)).toString('base64')
/** Even keys are deleted. Each block of the newer table holds one such delete, and the overwrite that follows it. */
const rightValue = (n) => (n % 2 === 1 ? valueOf(n, 'new') : undefined)
const entries = (value) => Object.fromEntries(NUMBERS.filter(value).map((n) => [keyOf(n), value(n)]))
const DATA = entries(rightValue)

const sideIn = (root, index) => new ChecksumDatastore(new LevelDatastore(`${root}/${index}`))
const mirrorIn = (root) => new MirrorDatastore([sideIn(root, 0), sideIn(root, 1)])

/** @param damage - For each side, the keys whose blocks are damaged. */
async function damaged(damage) {
  const root = tempFolder()
  const deletes = NUMBERS.filter((n) => !rightValue(n)).map((n) => ({ type: 'delete', key: keyOf(n) }))
  for (const batch of [puts(entries((n) => valueOf(n, 'old'))), [...puts(DATA), ...deletes], []]) {
    await using mirror = mirrorIn(root)
    await mirror.batch(batch)
  }
  for (const [index, numbers] of damage.entries()) {
    for (const n of numbers) {
      const find = (table) => readFileSync(table).indexOf(rightValue(n).slice(2000, 2020))
      const table = tables(`${root}/${index}`).find((each) => find(each) >= 0)
      flip(table, find(table))
    }
    // Left to itself, each side would bring a deleted key back, and an old value.
    const [n] = numbers
    await using alone = sideIn(copyOf(root), index)
    await scrub(alone, { salvage: true })
    expect((await alone.getMany([keyOf(n - 1), keyOf(n)])).map(text)).toEqual([n - 1, n].map((m) => valueOf(m, 'old')))
  }
  return root
}

/** Runs the scrub on a copy again and again, killed one step later each time, until it gets to its end. */
async function atEveryStep(root, { salvage = false, counted }, verify) {
  const steps = []
  for (let ended = false; !ended;) {
    const copy = realpathSync(copyOf(root))
    const args = [SCRIPT, copy, String(steps.length + 1), String(salvage), counted]
    const { signal, stdout, stderr } = await promisify(execFile)(process.execPath, args).catch((error) => error)
    expect(stderr).toBe('')
    ended = signal !== 'SIGKILL'
    steps.push(stdout)
    await verify(copy, `killed at step ${steps.length}, ${stdout}`)
  }
  expect(steps.filter((name) => name === 'salvage')).toHaveLength(2)
}

/** The keys that do not read as they should. */
async function wrongIn(store, numbers = NUMBERS) {
  const values = await Promise.all(numbers.map((n) => store.get(keyOf(n)).then(text, (error) => error.code)))
  return numbers.filter((n, at) => values[at] !== rightValue(n))
}

test.each([
  [11, 39, '.'],
  [39, 11, 'ldb|salvage'],
])(
  'LevelDB sides that are damaged at keys %i and %i heal each other, whichever step a kill follows',
  async (first, second, counted) =>
    atEveryStep(await damaged([[first], [second]]), { counted }, async (root, when) => {
      await using mirror = mirrorIn(root)
      expect(await wrongIn(mirror), when).toEqual([])
      expect(await contents(mirror), when).toEqual(DATA)
      expect(await mirror.queryKeys({ reverse: true }).toArray(), when).toEqual(Object.keys(DATA).reverse())
      await scrub(mirror)
      expect(mirror.status().degraded, when).toBe(false)
      for (const side of mirror.children) expect(await wrongIn(side), when).toEqual([])
    }),
  300_000,
)

test(
  'a salvage of sides whose damage overlaps gives up only what both have lost, whichever step a kill follows',
  async () =>
    atEveryStep(
      await damaged([
        [11, 21],
        [21, 31],
      ]),
      { salvage: true, counted: 'ldb|salvage' },
      async (root, when) => {
        await using mirror = mirrorIn(root)
        await scrub(mirror, { salvage: true })
        for (const side of mirror.children) expect(await wrongIn(side), when).toEqual([20, 21])
      },
    ),
  300_000,
)

test('a side that cannot note what it is about to give up is salvaged only when asked', async () => {
  class Fenced extends WrappingDatastore {
    range

    batch(operations, options) {
      return this.range ? Promise.reject(new CorruptError('It takes no writes.')) : super.batch(operations, options)
    }

    async scrub({ salvage = false }) {
      const findings = this.range ? [{ message: 'Damaged.', repaired: salvage, range: this.range }] : []
      if (salvage) this.range = undefined
      return { findings }
    }
  }
  const sides = [0, 1].map(() => new Fenced(new MemoryDatastore()))
  const mirror = new MirrorDatastore(sides)
  await mirror.batch(puts({ '/a': '1', '/b': '2' }))
  sides[0].range = { gte: '/a', lt: '/b' }
  sides[1].range = { gte: '/b', lt: '/c' }
  const { report } = await scrub(mirror).catch((error) => error)
  expect(report.findings.filter(({ message }) => /cannot record.*salvage/.test(message))).toHaveLength(2)
  expect(sides.filter(({ range }) => range)).toHaveLength(2)
  await scrub(mirror, { salvage: true })
  expect([mirror.status().degraded, await contents(mirror)]).toEqual([false, { '/a': '1', '/b': '2' }])
})
