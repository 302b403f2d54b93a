import { rmSync, truncateSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { scrub } from 'cairnstore'
import { expect, test } from 'vitest'
import { copyOf, level, log, manifest } from '../../packages/level/test/stores.js'
import { contents } from '../support/values.js'

const sample = fileURLToPath(new URL('samples/level/v1', import.meta.url))
const held = { '/in-log': 'two', '/in-table': 'one', '/日本': '' }

test('a level store with side files of version 1 is read whole', async () => {
  const store = level(copyOf(sample))
  expect(await contents(store)).toEqual(held)
  expect((await scrub(store)).findings).toEqual([])
})

test('its state shows that its log was cut', async () => {
  const folder = copyOf(sample)
  truncateSync(log(folder), 0)
  await expect(level(folder).open()).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
})

test('its copy of the manifest stands in for the manifest', async () => {
  const folder = copyOf(sample)
  rmSync(manifest(folder))
  expect(await contents(level(folder))).toEqual(held)
})
