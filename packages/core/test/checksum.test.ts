import { mkdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { ChecksumDatastore, MountDatastore, scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { Findings } from 'cairnstore/kit'

const CORRUPT = { code: 'ERR_CORRUPT' }

async function stored(key, value) {
  const raw = new MemoryDatastore()
  const store = new ChecksumDatastore(raw)
  await store.put(key, bytes(value))
  return { raw, store, sealed: await raw.get(key) }
}

test.each(['', 'value'])('any change to one byte of %j, its version included, is damage', async (value) => {
  const { raw, store, sealed } = await stored('/a', value)
  for (let at = 0; at < sealed.length; at++) {
    for (let mask = 1; mask < 256; mask++) {
      await raw.put('/a', sealed.with(at, sealed[at] ^ mask))
      await expect(store.get('/a')).rejects.toMatchObject(CORRUPT)
    }
    await raw.put('/a', sealed.subarray(0, at))
    await expect(store.get('/a')).rejects.toMatchObject(CORRUPT)
  }
})

test('a value under another key is damage, on every path', async () => {
  const { raw, store, sealed } = await stored('/a', '1')
  await raw.put('/b', sealed)
  const reads = [
    () => store.get('/b'),
    () => store.getMany(['/a', '/b']),
    () => contents(store),
    () => store.batch([], { expect: [{ key: '/b', value: bytes('1') }] }),
  ]
  for (const read of reads) await expect(read()).rejects.toMatchObject({ ...CORRUPT, message: /"\/b"/ })
})

test('a later version is unsupported, not damage', async () => {
  const { raw, store, sealed } = await stored('/a', '1')
  await raw.put('/a', sealed.with(1, 2).with(2, 0xfd))
  await expect(store.get('/a')).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  await expect(store.scrub()).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
})

test('scrub names every damaged key as the caller spells it, and putting it again repairs it', async () => {
  const { raw, store } = await stored('/b', 'good')
  for (const key of ['/a', '/c']) await raw.put(key, bytes('not sealed'))
  const top = new MountDatastore({ '/m': store })
  const { report } = await scrub(top).catch((error) => error)
  expect(report.findings).toMatchObject([{ key: '/m/a' }, { key: '/m/c' }])
  for (const key of ['/a', '/c']) await store.put(key, bytes('again'))
  expect([(await scrub(top)).findings, text(await store.get('/a'))]).toEqual([[], 'again'])
})

test('scrub goes on past a value that the child cannot read', async () => {
  const folder = tempFolder()
  const raw = new FlatfsDatastore(folder)
  await using store = new ChecksumDatastore(raw)
  for (const key of ['/AAA', '/BBB', '/CCC', '/DDD']) await store.put(key, bytes('1'))
  rmSync(join(folder, 'BB/BBB.data'))
  mkdirSync(join(folder, 'BB/BBB.data'))
  for (const key of ['/AAA', '/DDD']) await raw.put(key, bytes('not sealed'))
  expect((await store.scrub()).findings.map(({ key }) => key).sort()).toEqual(['/AAA', '/BBB', '/DDD'])
})

test('takes the checksum off the largest value', () => {
  const raw = new MemoryDatastore()
  expect(new ChecksumDatastore(raw).traits.maxValueBytes).toBe(raw.traits.maxValueBytes - 7)
})

test('findings past the limit are counted, and repairs do not hide damage', () => {
  const findings = new Findings()
  for (let n = 0; n < 10_005; n++) findings.add({ message: 'mended', repaired: true })
  findings.add({ message: 'lost', repaired: false })
  const all = findings.toArray()
  expect([all.length, all[0].message, all.at(-1).message]).toEqual([10_002, 'lost', '5 more findings are not listed.'])
})
