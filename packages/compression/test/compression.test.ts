import { createHash } from 'node:crypto'
import { deflateRawSync } from 'node:zlib'
import { crc32 } from '@node-rs/crc32'
import { describe, expect, test } from 'vitest'
import { WrappingDatastore, scrub } from 'cairnstore'
import { seal } from 'cairnstore/kit'
import { CompressedDatastore } from 'cairnstore/compression'
import { MemoryDatastore } from 'cairnstore/level'
import { conform } from '../../../test/support/conformance.js'
import { bytes } from '../../../test/support/values.js'
import * as browser from '../src/deflate/browser.js'
import * as node from '../src/deflate/node.js'

const noise = (length) => createHash('shake256', { outputLength: length }).digest()
const prose = (length) => Buffer.alloc(length, 'all work and no play ')
const failure = (code, words) => ({ code, message: expect.stringContaining(words) })

function stack(traits?) {
  const child = new MemoryDatastore()
  return { child, store: new CompressedDatastore(new WrappingDatastore(child, traits)) }
}

/** A stored value whose checksum is right, whatever it claims. */
function forged(key, size, deflated, method = 1) {
  const stored = Buffer.concat([Buffer.from([0xcd, 1, 0xfe, 0, 0, 0, 0, method, 0, 0, 0, 0]), deflated])
  stored.writeUInt32BE(size, 8)
  stored.writeUInt32BE(crc32(stored.subarray(7), crc32(key)), 3)
  return stored
}

describe('conformance', () =>
  conform({ create: () => new MemoryDatastore(), wrap: (child) => new CompressedDatastore(child), scale: 0.1 }))

test.each([0, 63, 64, 16_384, 131_072, 131_073, 700_000])('%i bytes shrink, or cost 8 more', async (length) => {
  const { child, store } = stack()
  await store.put('/prose', prose(length))
  await store.put('/noise', noise(length))
  expect(prose(length).equals(await store.get('/prose'))).toBe(true)
  expect(noise(length).equals(await store.get('/noise'))).toBe(true)
  expect((await child.get('/noise')).length).toBe(length + 8)
  expect((await child.get('/prose')).length).toBeLessThanOrEqual(length < 64 ? length + 8 : 48 + length / 100)
})

test('the limit leaves room for the header, and holds for a value that would shrink to fit', async () => {
  const { store } = stack({ maxValueBytes: 1000 })
  await store.put('/a', noise(992))
  await expect(store.put('/a', prose(993))).rejects.toMatchObject(failure('ERR_LIMIT', 'limit of 992'))
  expect(noise(992).equals(await store.get('/a'))).toBe(true)
})

describe.each([
  ['deflated', prose(200)],
  ['kept as it is', noise(20)],
])('a value that is %s', (_name, value) => {
  test('is refused after any changed bit, any cut, or a byte more', async () => {
    const { child, store } = stack()
    await store.put('/a', value)
    const stored = await child.get('/a')
    const damaged = [Buffer.concat([stored, Buffer.alloc(1)])]
    for (let at = 0; at < stored.length; at++) {
      damaged.push(stored.subarray(0, at))
      for (let bit = 0; bit < 8; bit++)
        damaged.push(stored.map((byte, index) => (index === at ? byte ^ (1 << bit) : byte)))
    }
    for (const each of damaged) {
      await child.put('/a', each)
      await expect(store.get('/a')).rejects.toMatchObject(failure('ERR_CORRUPT', '"/a"'))
    }
  })

  test('is refused under another key', async () => {
    const { child, store } = stack()
    await store.put('/a', value)
    await child.put('/b', await child.get('/a'))
    await expect(store.get('/b')).rejects.toMatchObject(failure('ERR_CORRUPT', 'moved from another key'))
  })
})

test('data that it did not write is refused and left as it is', async () => {
  const { child, store } = stack()
  await store.open()
  await child.put('/json', bytes('{"name":"Ada"}'))
  await child.put('/zlib', deflateRawSync(prose(500)))
  await child.put('/sealed', seal('/sealed', new Uint8Array(9)))
  const before = await child.query().toArray()
  for (const { key } of before) {
    await expect(store.get(key)).rejects.toMatchObject(
      failure('ERR_CORRUPT', 'not written through a CompressedDatastore'),
    )
  }
  expect(await child.query().toArray()).toEqual(before)
})

test('scrub names each key that a read would refuse', async () => {
  const { child, store } = stack()
  await store.put('/good', prose(200_000))
  await child.put('/foreign', bytes('Ada'))
  await child.put('/lying', forged('/lying', 150_000, deflateRawSync(prose(200_000))))
  await child.put('/moved', await child.get('/good'))
  const { report } = await scrub(store).catch((error) => error)
  expect(report.findings.map(({ key }) => key)).toEqual(['/foreign', '/lying', '/moved'])
})

test('a newer format or method is refused as such', async () => {
  const { child, store } = stack()
  await store.open()
  await child.put('/format', Uint8Array.of(0xcd, 2, 0xfd, 0, 0, 0, 0, 0))
  await child.put('/method', forged('/method', 1, noise(4), 2))
  await expect(store.get('/format')).rejects.toMatchObject(failure('ERR_UNSUPPORTED', 'format 2'))
  await expect(store.get('/method')).rejects.toMatchObject(failure('ERR_UNSUPPORTED', 'method 2'))
})

test('a claim past the limit is refused before the payload is looked at', async () => {
  const { child, store } = stack({ maxValueBytes: 1000 })
  await store.open()
  await child.put('/a', forged('/a', 993, bytes('no deflate at all')))
  await expect(store.get('/a')).rejects.toMatchObject(failure('ERR_CORRUPT', 'claims 993 bytes, over'))
})

test.each([0, 10, 199_999, 200_001])('200,000 bytes that claim to be %i are refused', async (size) => {
  const { child, store } = stack()
  await store.open()
  await child.put('/a', forged('/a', size, deflateRawSync(prose(200_000))))
  await expect(store.get('/a')).rejects.toMatchObject(failure('ERR_CORRUPT', `the ${size} bytes that it claims`))
})

describe.each(Object.entries({ node, browser }))('the deflate for %s', (_name, platform) => {
  const value = Buffer.concat([prose(150_000), noise(20_000)])

  test('reads what either writes, and gives the same checksum', async () => {
    for (const writer of [node, browser]) {
      expect(value.equals(await platform.inflate(await writer.deflate(value), value.length))).toBe(true)
    }
    expect(platform.crc32('/日/😀', value)).toBe(crc32(Buffer.concat([bytes('/日/😀'), value])))
  })

  test('gives nothing past the claimed size, or for what is no deflate', async () => {
    const deflated = deflateRawSync(value)
    for (const size of [100, value.length - 1]) expect(await platform.inflate(deflated, size)).toBeUndefined()
    for (const size of [100, value.length]) {
      expect(await platform.inflate(deflated.subarray(0, 20), size)).toBeUndefined()
      expect(await platform.inflate(Uint8Array.of(0xff, 0xff), size)).toBeUndefined()
    }
  })

  test('stops at an abort', async () => {
    const stop = new AbortController()
    const calls = [
      platform.deflate(value, stop.signal),
      platform.inflate(deflateRawSync(value), value.length, stop.signal),
    ]
    stop.abort('enough')
    expect((await Promise.allSettled(calls)).map(({ reason }) => reason)).toEqual(['enough', 'enough'])
  })
})

test.each([
  [1, 2_000_000],
  [1000, 1000],
])('the event loop turns before %i values of %i bytes reach the child', async (count, length) => {
  const events = []
  const child = new MemoryDatastore()
  class Watching extends WrappingDatastore {
    batch(operations, options) {
      events.push('batch')
      return super.batch(operations, options)
    }
  }
  const store = new CompressedDatastore(new Watching(child))
  await store.open()
  setImmediate(() => events.push('turn'))
  await store.batch(Array.from({ length: count }, (_, at) => ({ type: 'put', key: `/${at}`, value: prose(length) })))
  expect(events).toEqual(['turn', 'batch'])
})
