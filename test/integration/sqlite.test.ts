import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { expectToHold, numbers, puts, sqlite } from '../../packages/embedded/test/stores.js'
import { blocksOf, root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { node22, run } from '../support/installing.js'
import { bytes } from '../support/values.js'

test('on the node:sqlite of Node 22, the store passes the conformance suite, and reads the sample', async () => {
  expect(await run(root, node22, '-p', "typeof process.getBuiltinModule('node:sqlite')")).toBe('object\n')
  const report = join(tempFolder(), 'report.json')
  const vitest = ['node_modules/vitest/vitest.mjs', 'run', '--reporter=default', '--reporter=json']
  const files = ['test/conformance/sqlite', 'test/formats/embedded']
  await run(root, node22, ...vitest, `--outputFile.json=${report}`, ...files)
  const { numPassedTests, numTotalTests } = JSON.parse(readFileSync(report, 'utf8'))
  expect(numPassedTests).toBe(numTotalTests)
  expect(numTotalTests).toBeGreaterThan(500)
}, 1_200_000)

test('each driver reads what the other wrote', async () => {
  const folder = await sqlite.folderWith(puts(numbers(100)))
  const program = `
    import { SqliteDatastore } from 'cairnstore/sqlite'
    const store = new SqliteDatastore(process.argv[1])
    const entries = await store.query().toArray()
    await store.batch(entries.map(({ key }) => ({ type: 'delete', key })))
    await store.batch(entries.slice(0, 50).map((entry) => ({ type: 'put', ...entry })))
    await store.close()`
  await run(root, node22, '--input-type=module', '--eval', program, folder)
  await expectToHold(sqlite.create(folder), numbers(50))
})

test("the sqlite3 command reads a store that is open, and shows the manual's schema", async () => {
  const store = sqlite.create()
  await store.put('/users/日本', bytes('Ada'))
  const ask = (sql) => run(root, 'sqlite3', '-readonly', sqlite.fileIn(store.path), sql)
  expect(await ask('SELECT key, value FROM entries; PRAGMA integrity_check')).toBe('/users/日本|Ada\nok\n')
  const schema = blocksOf('docs/reference/sqlite-and-lmdb.md').find(({ language }) => language === 'sql')
  expect((await ask('.schema')).trim()).toBe(schema.code.trim())
})
