import { copyFileSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { openStore } from 'cairnstore/config'
import { expect, test } from 'vitest'
import { exchange } from '../../packages/shared/test/support.js'
import { tempFolder } from '../support/folders.js'

const sample = (name) => new URL(`samples/sharing/${name}`, import.meta.url)

function sharedFolder() {
  const folder = tempFolder()
  copyFileSync(sample('cairnstore.json'), join(folder, 'cairnstore.json'))
  return folder
}

test('a guest that sends version 1 frames is refused, and nothing is written', async () => {
  const folder = sharedFolder()
  await using holder = await openStore(folder)
  const replies = await exchange(folder, readFileSync(sample('v1.frames')), ([, kind]) => kind === 'error')
  expect(replies.at(-1)[2].message).toContain('speaks version 1 of the protocol')
  expect(await holder.queryKeys().toArray()).toEqual([])
})

test('a version 1 spec that asks for sharing gives a holder that answers version 2 frames', async () => {
  const folder = sharedFolder()
  await using holder = await openStore(folder)
  const frames = readFileSync(sample('v2.frames'))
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
