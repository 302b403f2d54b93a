import { execFileSync } from 'node:child_process'
import { closeSync, mkdirSync, openSync, readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { tryLock } from 'fs-native-extensions'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'

const LOCKED = { code: 'ERR_LOCKED' }

describe.each([
  [LevelDatastore, 'cairnstore.lock'],
  [LevelDatastore, 'LOCK'],
  [FlatfsDatastore, 'SHARDING'],
])('%o and its file %s', (Store, name) => {
  test('exclude, and are excluded by, the lock that the first release takes', async () => {
    const folder = tempFolder()
    await using store = new Store(folder)
    await store.open()
    const fd = openSync(join(folder, name), 'a')
    expect(tryLock(fd)).toBe(false)
    await store.close()
    expect(tryLock(fd)).toBe(true)
    await expect(store.open()).rejects.toMatchObject(LOCKED)
    closeSync(fd)
    await store.open()
  })

  test('keep a second store out when that file is deleted', async () => {
    const folder = tempFolder()
    await using store = new Store(folder)
    await store.open()
    rmSync(join(folder, name))
    await expect(new Store(folder).open({ salvage: true })).rejects.toMatchObject(LOCKED)
  })
})

test('where no addon can take a lock, memory works, and a store on disk says why it cannot open', () => {
  const folder = tempFolder()
  mkdirSync(join(folder, 'data'))
  const script = `
    const { extensions } = (await import('node:module')).createRequire(import.meta.url)
    const loadAddon = extensions['.node']
    extensions['.node'] = (module, file) => {
      if (/koffi/.test(file)) throw new Error('No build')
      return loadAddon(module, file)
    }
    const { LevelDatastore, MemoryDatastore } = await import('cairnstore/level')
    console.log(await new MemoryDatastore().has('/a'))
    await new LevelDatastore(process.argv[1] + '/data').open().catch((error) => console.log(error.code, error.message))`
  const output = execFileSync(process.execPath, ['--input-type=module', '-e', script, folder], { encoding: 'utf8' })
  expect(output).toMatch(
    /^false\nERR_UNSUPPORTED .*needs a file lock.*addon koffi cannot be loaded.*If the app was bundled/,
  )
  expect(readdirSync(join(folder, 'data'))).toEqual([])
})

test('a Deno before 2.9 is refused', () => {
  const script = `process.versions.deno = '2.8.0'
    const { FlatfsDatastore } = await import('cairnstore/flatfs')
    await new FlatfsDatastore(process.argv[1]).open().catch((error) => console.log(error.code, error.message))`
  const output = execFileSync(process.execPath, ['--input-type=module', '-e', script, tempFolder()])
  expect(output.toString()).toMatch(/^ERR_UNSUPPORTED .*Upgrade to Deno 2.9/)
})
