import { cpSync, mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { contents } from '../support/values.js'

test('escaped flatfs names are read', async () => {
  const folder = tempFolder()
  cpSync(new URL('samples/flatfs', import.meta.url), folder, { recursive: true })
  // Git on Windows could not check out a path as long as this one.
  const long = `/${'.'.repeat(81)}`
  const part = join(folder, 'YS', `@${'%2e'.repeat(80)}`)
  mkdirSync(part, { recursive: true })
  writeFileSync(join(part, '@%2e.data'), long)

  await using store = new FlatfsDatastore(folder)
  const keys = ['/CIQABC', '/users/1', '/Users/1', '/../é😀', long]
  expect(await contents(store)).toEqual(Object.fromEntries(keys.map((key) => [key, key])))
  expect((await scrub(store)).findings).toEqual([])
})
