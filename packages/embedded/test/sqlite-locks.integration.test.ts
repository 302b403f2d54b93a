import { execFileSync } from 'node:child_process'
import { cpSync, readdirSync, writeFileSync } from 'node:fs'
import { scrub } from 'cairnstore'
import { expect, onTestFinished, test, vi } from 'vitest'
import { root } from '../../../test/support/docs.js'
import { tempFolder } from '../../../test/support/folders.js'
import { node22 } from '../../../test/support/installing.js'
import { STAY, expectToHold, flipValue, jobFailure, numbers, puts, sqlite } from './stores.js'

const runOn = (node, flags, code, ...args) =>
  execFileSync(node, [...flags, '--no-warnings', '--input-type=module', '--eval', code, ...args], { cwd: root })
    .toString()
    .trim()
const copy = (folder) => cpSync(folder, tempFolder(), { recursive: true })
const hasLog = (folder) => readdirSync(folder).includes('cairnstore.sqlite-wal')

test('an app that copies its own folder loses no write to another process that opens and closes the store', async () => {
  const folder = tempFolder()
  const putting = (from) =>
    `for (let n = ${from}; n < ${from + 20}; n++) await store.put('/' + n, Buffer.from('v'), { sync: true })`
  const app = sqlite.start(
    folder,
    `${putting(0)}
     fs.cpSync(store.path, ${JSON.stringify(tempFolder())}, { recursive: true })
     console.log('copied')
     await new Promise((resolve) => process.stdin.once('data', resolve))
     ${putting(20)}
     ${STAY}`,
  )
  await app.next()
  expect(sqlite.run(folder, 'console.log((await store.queryKeys().toArray()).length)')).toBe('20')
  app.child.stdin.write('go')
  await app.next()
  await app.kill()
  expect(await sqlite.create(folder).queryKeys().toArray()).toHaveLength(40)
})

test('after such a copy, a reader still follows later writers, and keeps a salvage out', async () => {
  const folder = await sqlite.folderWith(puts(numbers(10)))
  await using reader = sqlite.create(folder)
  {
    await using writer = sqlite.create(folder)
    await writer.open()
    await reader.open({ readOnly: true })
    await writer.batch(puts([10]))
  }
  copy(folder)
  for (const key of ['/a', '/b']) {
    sqlite.run(folder, `await store.put('${key}', Buffer.from('v'))`)
    expect(await reader.has(key)).toBe(true)
  }
  flipValue(sqlite.fileIn(folder), 3)
  flipValue(`${sqlite.fileIn(folder)}-wal`, 3)
  await expect(scrub(sqlite.create(folder), { salvage: true })).rejects.toMatchObject(jobFailure('ERR_LOCKED'))
})

test('the last to close, or a program that just ends, still leaves no log', async () => {
  const folder = tempFolder()
  const stores = [sqlite.create(folder), sqlite.create(folder)]
  for (const [index, store] of stores.entries()) await store.batch(puts([index]))
  await stores[0].close()
  copy(folder)
  sqlite.run(folder, 'await store.open()')
  expect(hasLog(folder)).toBe(true)
  await stores[1].close()
  expect(hasLog(folder)).toBe(false)
  await sqlite.start(folder, `await store.delete('/absent')`).ended
  expect(hasLog(folder)).toBe(false)
  await expectToHold(sqlite.create(folder), [0, 1])
})

test.each([
  ['3.47.2', true],
  ['3.51.2', true],
  ['3.50.7', false],
  ['3.51.3', false],
])('on SQLite %s, whether checkpoints keep writers out is %s', async (version, keepsOut) => {
  // The driver claims that version. At each checkpoint, another connection tries to write.
  const code = `
    import { statSync } from 'node:fs'
    import { connect } from './packages/embedded/dist/sqlite/driver.js'
    import * as tasks from './packages/embedded/dist/sqlite/tasks.js'
    import { pack } from './packages/embedded/dist/writes.js'
    const file = process.argv[1]
    const other = connect(file)
    const [driver, keptOut] = [Object.getPrototypeOf(other), new Set()]
    const { prepare } = driver
    driver.prepare = function (sql) {
      try {
        if (sql.includes('wal_checkpoint')) other.exec('BEGIN IMMEDIATE; ROLLBACK'), keptOut.add(false)
      } catch {
        keptOut.add(true)
      }
      return prepare.call(this, sql.replace('sqlite_version()', "'${version}'"))
    }
    const write = (operation) => tasks.commit(file, [pack([{ key: '/large', ...operation }])])
    for (const task of ['checkpoint', 'restartLog', 'emptyLog']) {
      write({ type: 'put', value: Buffer.alloc(3 << 20, task) })
      tasks[task](file)
    }
    const emptied = statSync(file + '-wal').size < 8192
    write({ type: 'delete' })
    for (const step of [...tasks.shrink(file, Infinity), ...tasks.rewrite(file)]);
    console.log(JSON.stringify({ keptOut: [...keptOut], emptied, shrunk: statSync(file).size < 1 << 20 }))`
  const folder = await sqlite.folderWith(puts(numbers(10)))
  const printed = runOn(process.execPath, [], code, sqlite.fileIn(folder))
  expect(JSON.parse(printed)).toEqual({ keptOut: [keepsOut], emptied: true, shrunk: true })
  await expectToHold(sqlite.create(folder), numbers(10))
})

test("with node:sqlite turned off, the store's threads, its child process and the app's workers leave it alone too", async () => {
  // Wherever it is asked for, better-sqlite3 says so by an error. Its addon is built for one version of Node.
  const stub = `${tempFolder()}/stub.cjs`
  writeFileSync(
    stub,
    `const Module = require('node:module'), load = Module._load
     Module._load = (name, ...rest) => {
       if (name === 'better-sqlite3') throw new Error('chose better-sqlite3')
       return load(name, ...rest)
     }`,
  )
  const code = `
    import { once } from 'node:events'
    import { Worker } from 'node:worker_threads'
    import 'cairnstore/sqlite'
    import { callOnce } from './packages/embedded/dist/thread/thread.js'
    const file = process.argv[1]
    const tell = (work) => work.then(() => 'chose node:sqlite', (error) => (error.cause ?? error).message)
    const opening = \`import('cairnstore/sqlite')
      .then(({ SqliteDatastore }) => new SqliteDatastore(require('node:path').dirname(\${JSON.stringify(file)})).open())\`
    console.log(await tell(callOnce('sqlite', 'recover', [file])))
    console.log(await tell(once(new Worker(opening, { eval: true, execArgv: ['--no-warnings'] }), 'exit')))
    const { inChild } = await import('./packages/embedded/dist/sqlite/in-child.js')
    console.log(await tell(inChild('mendLog', file, 'write')))`
  const file = sqlite.fileIn(await sqlite.folderWith())
  vi.stubEnv('NODE_OPTIONS', `--require ${stub}`)
  onTestFinished(() => void vi.unstubAllEnvs())
  const printed = runOn(node22, ['--no-experimental-sqlite'], code, file)
  expect(printed.split('\n')).toEqual(Array(3).fill('chose better-sqlite3'))
})
