import { copyFileSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { openStore } from 'cairnstore/config'
import { expect, test } from 'vitest'
import { exchange } from '../../packages/shared/test/support.js'
import { tempFolder } from '../support/folders.js'

test('a version 1 spec that asks for sharing gives a holder that answers version 1 frames', async () => {
  const folder = tempFolder()
  copyFileSync(new URL('samples/sharing/cairnstore.json', import.meta.url), join(folder, 'cairnstore.json'))
  await using holder = await openStore(folder)
  const frames = readFileSync(new URL('samples/sharing/v1.frames', import.meta.url))
  const answered = new Set()
  const replies = await exchange(folder, frames, ([id]) => answered.add(id).size === 4)
  const value = Uint8Array.of(1, 2, 3)
  expect(replies.toSorted(([a], [b]) => a - b)).toEqual([
    [0, 'result', expect.objectContaining({ pid: process.pid, traits: holder.local.traits })],
    [1, 'result', undefined],
    [2, 'result', value],
    [3, 'result', [value, undefined]],
  ])
})
