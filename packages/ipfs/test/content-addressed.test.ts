import { createHash } from 'node:crypto'
import { readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { IOError, MountDatastore, ReadOnlyDatastore, WrappingDatastore, scrub } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { ContentAddressedDatastore } from 'cairnstore/ipfs'
import { MemoryDatastore } from 'cairnstore/level'
import { create } from 'multiformats/hashes/digest'
import { from } from 'multiformats/hashes/hasher'
import { identity } from 'multiformats/hashes/identity'
import { sha1 } from 'multiformats/hashes/sha1'
import { sha256, sha512 } from 'multiformats/hashes/sha2'
import { expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes, contents, latch, text } from '../../../test/support/values.js'
import { blockOf, keyOf } from './blocks.js'

const [good, bad] = [blockOf('good'), blockOf('bad')]
const corrupt = { code: 'ERR_CORRUPT', message: expect.stringContaining(bad.key) }
const sha3Of = (input) => createHash('sha3-256').update(input).digest()
const sha3 = from({ name: 'sha3-256', code: 0x16, encode: sha3Of })

/** A store with one whole block and one damaged one. */
async function damaged(options?, child = new MemoryDatastore()) {
  await child.put(good.key, good.bytes)
  await child.put(bad.key, bytes('bat'))
  return { child, store: new ContentAddressedDatastore(child, options) }
}

/** Runs `step` after each read of the damaged block. */
class AfterRead extends WrappingDatastore {
  step
  async get(key, options) {
    const value = await super.get(key, options)
    if (key === bad.key) await this.step?.()
    return value
  }
}

test('a flipped byte in a file is named by its key, and putting the right bytes again repairs it', async () => {
  const folder = tempFolder()
  const store = new MountDatastore({ '/blocks': new ContentAddressedDatastore(new FlatfsDatastore(folder)) })
  for (const block of [good, bad]) await store.put(`/blocks${block.key}`, block.bytes)
  const file = readdirSync(folder, { recursive: true }).find((name) => name.endsWith(`${bad.key}.data`))
  writeFileSync(join(folder, file), 'bat')

  const { report } = await scrub(store).catch((error) => error)
  expect(report.findings).toMatchObject([{ key: `/blocks${bad.key}`, repaired: false }])
  await store.put(`/blocks${bad.key}`, bad.bytes)
  expect((await scrub(store)).findings).toEqual([])
  expect(text(await store.get(`/blocks${bad.key}`))).toBe('bad')
  await store.close()
})

test('no read gives a damaged block as data, though its key is listed', async () => {
  const { store } = await damaged()
  await expect(store.get(bad.key)).rejects.toMatchObject(corrupt)
  await expect(store.getMany([good.key, bad.key])).rejects.toMatchObject(corrupt)
  await expect(store.query().toArray()).rejects.toMatchObject(corrupt)
  expect(await store.queryKeys().toArray()).toEqual([good.key, bad.key].sort())
  expect(text(await store.get(good.key))).toBe('good')
})

test('verifyReads: false leaves damage to scrub', async () => {
  const { store } = await damaged({ verifyReads: false })
  expect(text(await store.get(bad.key))).toBe('bat')
  expect((await scrub(store, { dryRun: true })).findings).toMatchObject([{ key: bad.key }])
})

test('wrong bytes are refused with all of their batch, also across mounts', async () => {
  const store = new MountDatastore({
    '/': new MemoryDatastore(),
    '/blocks': new ContentAddressedDatastore(new MemoryDatastore()),
  })
  const key = `/blocks${good.key}`
  await store.put(key, good.bytes)
  await expect(store.put(key, bad.bytes)).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
  const batch = [
    { type: 'put', key: '/a', value: bytes('a') },
    { type: 'put', key, value: bad.bytes },
  ]
  await expect(store.batch(batch)).rejects.toMatchObject({ code: 'ERR_INVALID_ARGUMENT' })
  expect(await contents(store)).toEqual({ [key]: 'good' })
})

test.each([
  ['sha1', sha1.digest(bytes('block'))],
  ['sha2-512', sha512.digest(bytes('block'))],
  ['identity', identity.digest(bytes('block'))],
  ['a truncated sha2-256', create(sha256.code, sha256.digest(bytes('block')).digest.subarray(0, 20))],
])('verifies %s', async (_name, multihash) => {
  const child = new MemoryDatastore()
  const store = new ContentAddressedDatastore(child)
  await store.put(keyOf(multihash), bytes('block'))
  expect((await scrub(store)).ran[0].result).toEqual({ findings: [] })
  await child.put(keyOf(multihash), bytes('block and more'))
  expect((await scrub(store, { dryRun: true })).findings).toHaveLength(1)
})

test('an unknown hash function is unverified, not damage, until its hasher is given', async () => {
  const child = new MemoryDatastore()
  const store = new ContentAddressedDatastore(child)
  const { key } = blockOf('sha3', sha3)
  await store.put(key, bytes('wrong'))
  for (const other of ['/version', '/README']) await store.put(other, bytes('1'))
  const report = await scrub(store, { salvage: true })
  expect(report.findings).toEqual([])
  expect(report.ran[0].result.notes.sort()).toEqual([
    `1 unverified (unknown hash function 0x16), such as "${key}".`,
    '2 unverified (not the key of a block), such as "/README".',
  ])

  const slowSha3 = from({ name: 'sha3-256', code: 0x16, encode: async (input) => sha3Of(input) })
  const knowing = new ContentAddressedDatastore(child, { hashers: [slowSha3] })
  expect((await scrub(knowing, { dryRun: true })).findings).toMatchObject([{ key }])
  const buffer = bytes('sha3')
  const [, read] = await Promise.all([knowing.put(key, buffer), knowing.get(key), buffer.fill(0)])
  expect(text(read)).toBe('sha3')
})

test('with a prefix, only the keys beneath it are blocks', async () => {
  const { child, store } = await damaged({ prefix: 'blocks/' })
  await store.put(`/ipns${bad.key}`, bytes('a record'))
  await child.put(`/blocks${bad.key}`, bytes('bat'))
  const report = await scrub(store, { salvage: true })
  expect(report.findings).toMatchObject([{ key: `/blocks${bad.key}`, repaired: true }])
  expect(await store.queryKeys({ prefix: '/blocks' }).toArray()).toEqual([`/blocks/DAMAGED-${bad.key.slice(1)}`])
})

test('only salvage changes anything: it sets the block aside', async () => {
  const { child, store } = await damaged()
  const before = await contents(child)
  await expect(scrub(store)).rejects.toMatchObject({ code: 'ERR_MAINTENANCE' })
  await expect(scrub(new ReadOnlyDatastore(store), { salvage: true })).rejects.toThrow(bad.key)
  await scrub(store, { salvage: true, dryRun: true })
  expect(await contents(child)).toEqual(before)

  expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ key: bad.key, repaired: true }])
  expect(await contents(store)).toEqual({ [good.key]: 'good', [`/DAMAGED-${bad.key.slice(1)}`]: 'bat' })
  expect((await scrub(store)).ran[0].result).toEqual({ findings: [] })
})

test('scrub runs beside traffic, and salvage spares a block that was repaired meanwhile', async () => {
  const { child, store } = await damaged({}, new AfterRead(new MemoryDatastore()))
  const [reached, repaired] = [latch(), latch()]
  child.step = () => (reached.open(), repaired.opened)
  const scrubbing = scrub(store, { salvage: true })
  await reached.opened
  await store.put(bad.key, bad.bytes)
  repaired.open()
  expect((await scrubbing).findings).toEqual([])
  expect(await contents(store)).toEqual({ [good.key]: 'good', [bad.key]: 'bad' })
})

test('a block that cannot be read is a finding, and a failure that may pass is not', async () => {
  const { child, store } = await damaged({}, new AfterRead(new MemoryDatastore()))
  child.step = () => Promise.reject(new IOError('bad sector'))
  const { report } = await scrub(store, { salvage: true }).catch((error) => error)
  expect(report.findings).toMatchObject([{ key: bad.key, repaired: false, message: expect.stringMatching(/sector/) }])

  child.step = () => Promise.reject(new IOError('timed out', { transient: true }))
  await expect(scrub(store)).rejects.toMatchObject({ report: { findings: [] }, errors: [{ code: 'ERR_IO' }] })
})

test('scrub reports progress and stops on an abort', async () => {
  const store = new ContentAddressedDatastore(new MemoryDatastore())
  for (let index = 0; index < 100; index++) await store.put(blockOf(`${index}`).key, bytes(`${index}`))
  const controller = new AbortController()
  const progress = []
  const onProgress = ({ done }) => (progress.push(done), controller.abort('enough'))
  await expect(scrub(store, { signal: controller.signal, onProgress })).rejects.toBe('enough')
  expect(progress).toEqual([8])
})

test.each([null, { hashers: sha3 }, { hashers: ['sha3-256'] }, { prefix: 1 }, { verifyReads: 'no' }])(
  'refuses the options %j',
  (options) => {
    expect(() => new ContentAddressedDatastore(new MemoryDatastore(), options)).toThrow(
      expect.objectContaining({ code: 'ERR_INVALID_ARGUMENT' }),
    )
  },
)
