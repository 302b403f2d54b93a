import { execFileSync } from 'node:child_process'
import { readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { ChecksumDatastore, gc } from 'cairnstore'
import { initStore, openStore } from 'cairnstore/config'
import { LevelDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { stored } from '../../../test/support/stored.js'
import { bytes, contents } from '../../../test/support/values.js'
import { backEnds, invalid } from './support.js'

const VALUE = 'The quick brown fox jumps over the lazy dog'

/** Changes a byte of each copy of the value, in place. Another process does it, since closing a file drops our locks on it. */
function damageValue(folder) {
  const script = `for (const name of fs.readdirSync(process.argv[1])) {
    const file = path.join(process.argv[1], name)
    const at = fs.statSync(file).isFile() ? fs.readFileSync(file).indexOf('brown fox') : -1
    if (at >= 0) console.log(fs.writeSync(fs.openSync(file, 'r+'), 'c', at))
  }`
  expect(execFileSync(process.execPath, ['-e', script, folder]).toString()).not.toBe('')
}

test.each(['level', 'sqlite', 'lmdb'])('what init makes on %s refuses a byte that changed', async (engine) => {
  const folder = tempFolder()
  await initStore(folder, { engine })
  await using store = await openStore(folder)
  await store.put('/k', bytes(VALUE))
  await gc(store)
  // SQLite would answer from its cache of pages.
  if (engine === 'sqlite') await store.close()
  damageValue(join(folder, 'data'))
  await store.open()
  await expect(store.get('/k')).rejects.toMatchObject({ code: 'ERR_CORRUPT' })
})

test('init gives data without checksums no checksum, and says so', async () => {
  const folder = tempFolder()
  await using old = new LevelDatastore(join(folder, 'data'))
  await old.put('/k', bytes('v'))
  await old.close()
  expect(await initStore(folder)).toMatchObject({ created: true, unverified: true })
  await using store = await openStore(folder)
  expect([backEnds(store), await contents(store)]).toEqual([['mount[/] > level'], { '/k': 'v' }])
})

test('init gives a store that lost its spec the same spec again', async () => {
  const folder = tempFolder()
  const { spec } = await initStore(folder)
  const written = readFileSync(spec, 'utf8')
  await using store = await openStore(folder)
  await store.put('/k', bytes('v'))
  await store.close()
  rmSync(spec)
  expect(await initStore(folder)).toEqual({ spec, created: true })
  expect(readFileSync(spec, 'utf8')).toBe(written)
})

test('init writes no spec over data of which only some verifies', async () => {
  const folder = tempFolder()
  await using bare = stored(new LevelDatastore(join(folder, 'data')))
  await using checked = new ChecksumDatastore(bare)
  await checked.batch(Array.from({ length: 500 }, (_, i) => ({ type: 'put', key: `/k/${i}`, value: bytes('v') })))
  await bare.put('/z', bytes('v'))
  await checked.close()
  await bare.close()
  await expect(initStore(folder)).rejects.toMatchObject(invalid('"/z"'))
  expect(readdirSync(folder)).toEqual(['data'])
})

test('init leaves a spec of bare LevelDB as it is', async () => {
  const folder = tempFolder()
  const text = '{ "version": 1, "store": { "type": "level", "path": "data" } }'
  writeFileSync(join(folder, 'cairnstore.json'), text)
  const { spec } = await initStore(folder)
  expect(readFileSync(spec, 'utf8')).toBe(text)
})
