import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { compress } from 'snappyjs'
import { describe, expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { readCurrent } from '../src/folder/listing.js'
import { BlockCursor, encodeIndex } from '../src/format/block.js'
import { FormatError, checksum, encode, fixed32, unlessMalformed } from '../src/format/bytes.js'
import { encodeManifest, readManifest } from '../src/format/manifest.js'
import { RecordWriter, readRecords } from '../src/format/records.js'
import { uncompress } from '../src/format/snappy.js'
import { surveyTable } from '../src/format/table-rescue.js'
import { encodeFooter, verifyTable } from '../src/format/table.js'
import { layeredStore, log, manifest, noise, tables, withBare } from './stores.js'

// Work and memory are counted, not timed: the bytes given to the checksum, and the largest buffer asked for.
const summed = vi.hoisted(() => ({ bytes: 0 }))
vi.mock('#disk', async (original) => {
  const disk = await original()
  const { crc32c } = disk.loadAddon('@node-rs/crc32')
  const counting = { crc32c: (input, state) => ((summed.bytes += input.length), crc32c(input, state)) }
  return { ...disk, loadAddon: (name) => (name === '@node-rs/crc32' ? counting : disk.loadAddon(name)) }
})

const RUNS = { seed: 20, numRuns: 100 }

/** Bytes that favour those which mean most to a parser. */
const junk = fc
  .array(fc.oneof(fc.constantFrom(0, 1, 7, 0x7f, 0x80, 0xfc, 0xff), fc.nat(255)), { maxLength: 200, size: 'max' })
  .map((each) => Buffer.from(each))

const mutated = (original: Buffer) =>
  fc
    .tuple(fc.array(fc.tuple(fc.nat(original.length), junk), { maxLength: 3 }), fc.nat(2 * original.length))
    .map(([patches, end]) => {
      const copy = Buffer.from(original)
      for (const [at, patch] of patches) patch.copy(copy, at)
      return copy.subarray(0, end)
    })

/** A block that passes its checksum, whatever it holds. */
function sealed(body, compression) {
  const stored = Buffer.concat([body, Buffer.of(compression)])
  return Buffer.concat([stored, fixed32(checksum(stored))])
}

function tableOf(data, indexOf = (handle) => encodeIndex([{ key: Buffer.alloc(9), handle }])) {
  const filters = encodeIndex([])
  const index = indexOf({ offset: 0, size: data.length - 5 })
  const footer = encodeFooter(
    { offset: data.length, size: filters.length - 5 },
    { offset: data.length + filters.length, size: index.length - 5 },
  )
  return Buffer.concat([data, filters, index, footer])
}

async function recordsIn(path) {
  const records: Buffer[] = []
  return { ...(await readRecords(path, (record) => void records.push(Buffer.from(record)))), records }
}

async function expectBounded(path, content, read) {
  writeFileSync(path, content)
  const allocate = vi.spyOn(Buffer, 'allocUnsafe')
  summed.bytes = 0
  try {
    await read(path)
    expect(Math.max(0, ...allocate.mock.calls.map(([size]) => size))).toBeLessThanOrEqual(50 * content.length + 1000)
  } finally {
    allocate.mockRestore()
  }
  // The last fragment of a log is tried at 512 lengths.
  expect(summed.bytes).toBeLessThanOrEqual(4 * content.length + 512 * Math.min(content.length, 32768))
}

describe('on any bytes, with bounded work and memory', () => {
  test('the readers of CURRENT, logs and manifests end', async () => {
    const { folder } = await layeredStore()
    const path = join(tempFolder(), 'CURRENT')
    const framed = junk.map((record) => new RecordWriter().frame(record))
    const contents = fc.oneof(junk, framed, mutated(readFileSync(log(folder))), mutated(readFileSync(manifest(folder))))
    const read = async () => [await readCurrent(join(path, '..')), await recordsIn(path), await readManifest(path)]
    await fc.assert(
      fc.asyncProperty(contents, (content) => expectBounded(path, content, read)),
      { ...RUNS, numRuns: 200 },
    )
  })

  test('the readers of tables end', async () => {
    const { folder } = await layeredStore()
    const path = join(tempFolder(), 'table')
    const block = fc
      .tuple(junk, fc.nat(2), fc.boolean())
      .map(([body, compression, ended]) => sealed(ended ? Buffer.concat([body, fixed32(0)]) : body, compression))
    const contents = fc.oneof(
      junk,
      mutated(readFileSync(tables(folder)[2])),
      block.map((data) => tableOf(data)),
      fc.tuple(block, block).map(([data, index]) => tableOf(data, () => index)),
    )
    const read = async () => [await verifyTable(path), await surveyTable(path)]
    await fc.assert(
      fc.asyncProperty(contents, (content) => expectBounded(path, content, read)),
      { ...RUNS, numRuns: 300 },
    )
  })

  test('an index that names one block again and again is refused', async () => {
    const path = join(tempFolder(), 'table')
    const content = tableOf(sealed(noise(0, 100_000), 0), (handle) =>
      encodeIndex(Array(5000).fill({ key: Buffer.alloc(9), handle })),
    )
    await expectBounded(path, content, async () => expect(await verifyTable(path)).toBe(false))
  })

  test('keys that each add to the last take no more memory than their block', () => {
    const entries = Array.from({ length: 50_000 }, (_, i) => Buffer.concat([encode(i, 1, 0), Buffer.of(1)]))
    const cursor = new BlockCursor(sealed(Buffer.concat([...entries, fixed32(0)]), 0))
    const buffers = new Set<ArrayBufferLike>()
    while (cursor.next()) buffers.add(cursor.key.buffer)
    expect(cursor.key).toHaveLength(50_000)
    expect(buffers.size).toBeLessThan(20)
  })

  test('Snappy is unpacked or refused', async () => {
    await fc.assert(
      fc.asyncProperty(
        junk,
        async (packed) => ((await unlessMalformed(() => uncompress(packed)))?.length ?? 0) <= 22 * packed.length,
      ),
      RUNS,
    )
    expect(() => uncompress(Buffer.from('10fcfaffffff00', 'hex'))).toThrow(FormatError)
    expect(() => uncompress(Buffer.from('ffffffff0f00', 'hex'))).toThrow(FormatError)
  })
})

test('Snappy from another implementation is unpacked', () => {
  const repetitive = fc
    .array(fc.tuple(junk, fc.nat(20)))
    .map((runs) => Buffer.concat(runs.flatMap(([piece, times]) => Array(times).fill(piece))))
  fc.assert(
    fc.property(repetitive, (content) => uncompress(compress(content)).equals(content)),
    RUNS,
  )
})

describe('a log', () => {
  // Sizes that leave each small remainder at the end of a block.
  const sizes = fc.array(fc.oneof(fc.nat(50), fc.integer({ min: 32750, max: 32770 }), fc.nat(80_000)), {
    minLength: 1,
    maxLength: 4,
  })
  const logs = sizes.map((each) => {
    const records = each.map((size, at) => Buffer.from(noise(at, size)))
    const writer = new RecordWriter()
    return { records, frames: records.map((record) => writer.frame(record)) }
  })
  const hex = (records) => records.map((record) => record.toString('hex'))

  test('that is cut anywhere gives the records before the cut, and is not damaged', async () => {
    const path = join(tempFolder(), 'log')
    const property = fc.asyncProperty(logs, fc.nat(), async ({ records, frames }, cut) => {
      const whole = Buffer.concat(frames)
      const size = whole.length - (cut % (whole.length + 1))
      writeFileSync(path, whole.subarray(0, size))
      let end = 0
      const expected = records.filter((_, at) => (end += frames[at].length) <= size)
      const read = await recordsIn(path)
      expect([hex(read.records), read.damagedAt]).toEqual([hex(expected), undefined])
    })
    await fc.assert(property, RUNS)
  })

  test('with any one byte changed is damaged, unless every record is intact', async () => {
    const path = join(tempFolder(), 'log')
    const property = fc.asyncProperty(
      logs,
      fc.nat(),
      fc.nat(12),
      fc.integer({ min: 1, max: 255 }),
      async ({ records, frames }, which, offset, bits) => {
        const changed = frames.map((frame) => Buffer.from(frame))
        const frame = changed[which % frames.length]
        frame[offset % frame.length] ^= bits
        writeFileSync(path, Buffer.concat(changed))
        const read = await recordsIn(path)
        if (read.damagedAt === undefined) expect(hex(read.records)).toEqual(hex(records))
        else expect(hex(records)).toEqual(expect.arrayContaining(hex(read.records)))
      },
    )
    await fc.assert(property, { ...RUNS, numRuns: 200 })
  })
})

test('a changed byte in a table fails it, anywhere but in the padding of its footer', async () => {
  const folder = tempFolder()
  await withBare(folder, (db) => db.put('/a', 'x'.repeat(50)).then(() => db.compactRange('/', '0')))
  const [path] = tables(folder)
  const original = readFileSync(path)
  const passed: number[] = []
  for (let at = 0; at < original.length; at++) {
    writeFileSync(path, original.with(at, original[at] ^ 0x10))
    if (await verifyTable(path)) passed.push(at - original.length)
  }
  expect(passed).toEqual(Array.from({ length: 36 }, (_, i) => i - 44))
})

test('a block larger than the window is verified', async () => {
  const path = join(tempFolder(), 'table')
  const table = tableOf(sealed(noise(0, 9e6), 0))
  writeFileSync(path, table)
  expect(await verifyTable(path)).toBe(true)
  table[8e6] ^= 1
  writeFileSync(path, table)
  expect(await verifyTable(path)).toBe(false)
})

test('a manifest that we write says what LevelDB’s said', async () => {
  const { folder } = await layeredStore()
  const { version } = await readManifest(manifest(folder))
  expect(version.tables).toHaveLength(3)
  writeFileSync(manifest(folder), encodeManifest(version))
  expect(await readManifest(manifest(folder))).toMatchObject({ version })
})
