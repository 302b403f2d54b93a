import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { toAbstractLevel } from 'cairnstore/abstract-level'
import { LevelDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { cairnstore, ok, storeWith } from '../../cli/test/command.js'
import { withBare } from '../../level/test/stores.js'
import { folderWithSpec, level } from './specs.js'

test('the command and toAbstractLevel refuse a folder that classic-level wrote, and jobs run on it', async () => {
  const folder = tempFolder()
  const puts = Array.from({ length: 51 }, (_, index) => ({ type: 'put', key: `user:${index}`, value: '1' }))
  await withBare(folder, (db) => db.batch(puts))
  const out = join(tempFolder(), 'out')
  const readers = [['ls'], ['du'], ['backup', out], ['export', tempFolder()], ['copy', await storeWith()]]
  for (const [verb, ...rest] of readers) {
    const refused = { status: 1, stderr: expect.stringContaining('keys of another program') }
    expect(await cairnstore(verb, folder, ...rest), verb).toMatchObject(refused)
  }
  expect(existsSync(out)).toBe(false)
  for (const job of ['scrub', 'gc']) await ok(job, folder)
  expect(await ok('ls', folderWithSpec({ ...level(folder), ignoreOtherKeys: true }))).toBe('')

  await using store = new LevelDatastore(folder)
  await expect(toAbstractLevel(store).open()).rejects.toMatchObject({ code: 'LEVEL_DATABASE_NOT_OPEN' })
})
