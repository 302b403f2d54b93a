import { createReadStream, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { PassThrough, Readable } from 'node:stream'
import { deflateRawSync, gzipSync } from 'node:zlib'
import { describe, expect, test } from 'vitest'
import { MountDatastore, ReadOnlyDatastore, TransformingDatastore } from 'cairnstore'
import { restore, verifyBackup } from 'cairnstore/backup'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { fingerprint, tempFolder } from '../../../test/support/folders.js'
import { bytes, contents } from '../../../test/support/values.js'
import { END, backupOf, closedAfterTest, code, craft, filled, item, ownTempFolder, streamOf } from './support.js'

const frame = (...items) => Buffer.concat(items)
const GOOD = craft([frame(item(1, '/a', '1')), frame(item(1, '/b', '2'), END)])

/** From a file and from a stream alike. */
async function expectRefused(data, expected, message = '') {
  const file = join(tempFolder(), 'suspect')
  writeFileSync(file, data)
  const target = await filled({ '/old': 'kept' })
  for (const [source, name] of [
    [() => file, 'suspect'],
    [() => streamOf(data), 'The backup stream'],
  ]) {
    await expect(verifyBackup(source())).rejects.toMatchObject(code(expected, name))
    await expect(restore(source(), target, { replace: true })).rejects.toMatchObject(code(expected, message))
  }
  expect(await contents(target)).toEqual({ '/old': 'kept' })
}

test('a backup that is built from the manual is taken', async () => {
  const target = new MemoryDatastore()
  await restore(streamOf(GOOD), target)
  expect(await contents(target)).toEqual({ '/a': '1', '/b': '2' })
})

test('a backup that is cut anywhere is refused', async () => {
  for (let length = 0; length < GOOD.length; length++) {
    await expectRefused(GOOD.subarray(0, length), 'ERR_CORRUPT', 'cut short')
  }
})

test.each(['none', 'deflate'])('a change to any bit is refused (%s)', async (compression) => {
  const data = await backupOf(await filled({ '/a': '1', '/b': '2' }), { compression })
  for (let bit = 0; bit < 8 * data.length; bit++) {
    const changed = Buffer.from(data)
    changed[bit >> 3] ^= 1 << (bit % 8)
    const expected =
      bit < 8 * 18 ? /ERR_INVALID_ARGUMENT/ : bit < 8 * 20 ? /ERR_UNSUPPORTED|ERR_CORRUPT/ : /ERR_CORRUPT/
    await expect(verifyBackup(streamOf(changed))).rejects.toMatchObject({ code: expect.stringMatching(expected) })
  }
})

test('damage far into a large backup, and frames that are lost, repeated or swapped, are refused', async () => {
  const data = await backupOf(
    await filled({ '/a': 'first', '/big': Array.from('abcde', (each) => each.repeat(250_000)).join('') }),
  )
  const part = (from, to?) => data.subarray(from && 20 + from * 262_152, to && 20 + to * 262_152)
  expect(Buffer.concat([part(0, 1), part(1, 2), part(2)]).equals(data)).toBe(true)
  const flipped = Buffer.from(data)
  flipped[data.length - 100] ^= 1
  for (const parts of [
    [flipped],
    [part(0, 1), part(2)],
    [part(0, 2), part(1)],
    [part(0, 1), part(2, 3), part(1, 2), part(3)],
  ]) {
    await expectRefused(Buffer.concat(parts), 'ERR_CORRUPT', 'fails its checksum')
  }
})

test.each([
  ['text', bytes('{"version": 1}'), 'ERR_INVALID_ARGUMENT', 'not a cairnstore backup'],
  ['a gzipped backup', gzipSync(GOOD), 'ERR_INVALID_ARGUMENT', 'byte for byte'],
  ['a backup saved as UTF-16', Buffer.from(`\ufeff${GOOD}`, 'utf16le'), 'ERR_INVALID_ARGUMENT', 'byte for byte'],
  ['a newer version', craft([END], { version: 3 }), 'ERR_UNSUPPORTED', 'version 3'],
  ['an unknown compression', craft([END], { compression: 9 }), 'ERR_UNSUPPORTED', 'method 9'],
  ['two backups in a row', frame(GOOD, GOOD), 'ERR_CORRUPT', 'more follows its end'],
  ['items after the end', craft([frame(END, item(1, '/a'))]), 'ERR_CORRUPT', 'after the end'],
  ['a frame of 4 GB', frame(craft([]), Buffer.alloc(4, 0xff)), 'ERR_CORRUPT', 'over the limit'],
  ['a value of 4 GB', craft([item(1, '/a', '', 0xffffffff)]), 'ERR_CORRUPT', 'over the limit'],
  ['a key of 4,097 bytes', craft([frame(item(1, '/'.padEnd(4097, 'k')), END)]), 'ERR_CORRUPT', 'over the limit'],
  ['an empty frame', craft([frame(), END]), 'ERR_CORRUPT', 'holds 0 bytes'],
  ['half an item', craft([item(1, '/abc').subarray(0, 9), END]), 'ERR_CORRUPT', 'inside an item'],
  ['an unknown item', craft([frame(item(9), END)]), 'ERR_CORRUPT', 'unknown kind'],
  ['a repeated key', craft([frame(item(1, '/a'), item(1, '/a'), END)]), 'ERR_CORRUPT', 'twice'],
  ['a key that is not normalized', craft([frame(item(1, '/a/'), END)]), 'ERR_CORRUPT', 'not a key'],
  ['a key that is not UTF-8', craft([frame(item(1, Buffer.of(0x2f, 0xff)), END)]), 'ERR_CORRUPT', 'not a key'],
  ['records of no one', craft([frame(item(3, '', '{}'), END)]), 'ERR_CORRUPT', 'whose records'],
  ['a decompression bomb', craft([deflateRawSync(Buffer.alloc(50e6))], { compression: 1 }), 'ERR_CORRUPT', 'unpack'],
])('%s is refused by name', (_, data, expected, message) => expectRefused(data, expected, message))

test('a source that cannot be read is refused, and neither the target nor a temporary file is created', async () => {
  const folder = ownTempFolder()
  const missing = join(folder, 'missing')
  const target = new LevelDatastore(join(folder, 'store'))
  async function* breaking() {
    yield GOOD
    throw new Error('connection reset')
  }
  for (const [source, expected] of [
    [() => missing, code('ERR_IO', missing)],
    [() => createReadStream(missing), code('ERR_IO', 'ENOENT')],
    [() => folder, code('ERR_INVALID_ARGUMENT', 'folder')],
    [() => Readable.from(breaking()), code('ERR_IO', 'connection reset')],
    [() => new PassThrough().end(GOOD).setEncoding('utf8'), code('ERR_INVALID_ARGUMENT', 'encoding')],
    [() => streamOf(GOOD.subarray(0, -1)), code('ERR_CORRUPT')],
  ]) {
    await expect(restore(source(), target)).rejects.toMatchObject(expected)
  }
  expect(readdirSync(folder)).toEqual([])
})

test('a stream that stalls can be aborted, and is then destroyed', async () => {
  const stream = new PassThrough()
  stream.write(GOOD.subarray(0, -1))
  const controller = new AbortController()
  const onProgress = () => setImmediate(() => controller.abort('too slow'))
  await expect(restore(stream, new MemoryDatastore(), { signal: controller.signal, onProgress })).rejects.toBe(
    'too slow',
  )
  expect(stream.destroyed).toBe(true)
})

describe('a target is untouched', () => {
  class Small extends TransformingDatastore {
    encodeValue(value) {
      if (value.length > 1000) throw new RangeError('too large for me')
      return value
    }
  }

  test.each([
    ['a key that is too long', { [`/${'z'.repeat(300)}`]: '' }, (store) => store, code('ERR_LIMIT', 'does not fit')],
    ['a key that no mount covers', { '/z': '' }, (store) => new MountDatastore({ '/m': store }), code('ERR_NO_MOUNT')],
    ['a value that a wrapper refuses', { '/z': 'x'.repeat(1001) }, (store) => new Small(store), { name: 'RangeError' }],
    [
      "its marker's key",
      { '/m/.cairnstore/restoring': '' },
      (store) => new MountDatastore({ '/m': store }),
      code('ERR_INVALID_KEY'),
    ],
    ['anything, if it is read-only', {}, (store) => new ReadOnlyDatastore(store), code('ERR_READ_ONLY')],
    [
      'a replacement, if a read-only part holds data',
      {},
      (store) => new MountDatastore({ '/m': store, '/r': new ReadOnlyDatastore(store) }),
      code('ERR_READ_ONLY'),
    ],
  ])('by %s', async (_, values, wrap, expected) => {
    const folder = tempFolder()
    const store = await filled({ '/old': 'kept' }, closedAfterTest(new FlatfsDatastore(folder)))
    const before = fingerprint(folder)
    const data = await backupOf(await filled({ '/m/fits': '1', ...values }, undefined, { allowsRecords: true }))
    await expect(restore(streamOf(data), wrap(store), { replace: true })).rejects.toMatchObject(expected)
    expect(fingerprint(folder)).toEqual(before)
  })

  test('if it is not empty, until replace is given', async () => {
    const target = await filled({ '/a': 'old', '/old': '' })
    await expect(restore(streamOf(GOOD), target)).rejects.toMatchObject(code('ERR_INVALID_ARGUMENT', 'replace'))
    expect(await contents(target)).toEqual({ '/a': 'old', '/old': '' })
    await restore(streamOf(GOOD), target, { replace: true })
    expect(await contents(target)).toEqual({ '/a': '1', '/b': '2' })
  })
})
