import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { tryPairs } from './pairs.js'

const COUNT = Number(process.env.CAIRNSTORE_PAIRS ?? 500)

test.each([
  ['today', false],
  ['by a release, and opened once since', true],
])(
  `of ${COUNT} pairs of stacks, the second reads a store written %s, or is refused untouched`,
  async (_, isOfRelease) => {
    const { refused, read, written } = await tryPairs(COUNT, tempFolder(), isOfRelease)
    expect([refused > COUNT / 4, read > 0, written > COUNT / 5]).toEqual([true, true, true])
  },
)
