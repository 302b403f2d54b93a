import { randomBytes } from 'node:crypto'
import { readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { MeasureDatastore, gc, scrub } from 'cairnstore'
import { crashTest } from 'cairnstore/testing'
import { SqliteDatastore } from '../../examples/sqlite-datastore.js'
import { tempFolder } from '../support/folders.js'
import { bytes } from '../support/values.js'

test('gc shrinks the file, through a wrapper', async () => {
  const file = join(tempFolder(), 'store.db')
  const store = new MeasureDatastore(new SqliteDatastore(file))
  const keys = Array.from({ length: 100 }, (_, index) => `/${index}`)
  await store.batch(keys.map((key) => ({ type: 'put', key, value: randomBytes(10_000) })))
  await store.batch(
    keys.slice(10).map((key) => ({ type: 'delete', key })),
    { sync: true },
  )
  const before = statSync(file).size
  const { freedBytes } = await gc(store)
  expect(statSync(file).size).toBeLessThan(before / 5)
  expect(freedBytes).toBe(before - statSync(file).size)
  await store.close()
})

test('scrub finds a key that no longer agrees with the index', async () => {
  const file = join(tempFolder(), 'store.db')
  const store = new SqliteDatastore(file)
  await store.put('/needle', bytes('value'))
  await store.close()
  const damaged = readFileSync(file)
  damaged[damaged.indexOf('/needlevalue') + 1] ^= 1
  writeFileSync(file, damaged)
  await store.open()
  await expect(scrub(store)).rejects.toMatchObject({ report: { findings: [{ file, repaired: false }] } })
  await store.close()
})

test.each(['new', 'existing'])('a second instance on a %s file is LockedError', async (age) => {
  const file = join(tempFolder(), 'store.db')
  const [first, second] = [new SqliteDatastore(file), new SqliteDatastore(file)]
  if (age === 'existing') await first.open().then(() => first.close())
  await first.open()
  await expect(second.open()).rejects.toMatchObject({ code: 'ERR_LOCKED' })
  await first.close()
  await second.open()
  await second.close()
})

test('createIfMissing: false creates nothing', async () => {
  const folder = tempFolder()
  const opening = new SqliteDatastore(join(folder, 'store.db')).open({ createIfMissing: false })
  await expect(opening).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
  expect(readdirSync(folder)).toEqual([])
})

test('it survives a kill in each phase', async () => {
  const { acknowledged } = await crashTest({ module: new URL('sqlite-subject.js', import.meta.url), kills: 5 })
  expect(acknowledged).toBeGreaterThan(0)
})
