import { createReadStream } from 'node:fs'
import { join } from 'node:path'
import { PassThrough, Readable } from 'node:stream'
import { IOError, WrappingDatastore, compareKeys, exclusive, gc, scrub, snapshot } from 'cairnstore'
import { BlobDatastore } from 'cairnstore/blobs'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { MemoryDatastore } from 'cairnstore/level'
import fc from 'fast-check'
import { describe, expect, test, vi } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { latch, settle } from '../../../test/support/values.js'
import {
  closing,
  content,
  failure,
  faultyBlobs,
  halfWritten,
  isHead,
  isPiece,
  keysIn,
  read,
  statOf,
} from './support.js'

const [OLD, NEW] = [content(95), content(72, 'new')]

async function holdingOld() {
  const made = await faultyBlobs()
  await made.blobs.writeBlob('a', OLD)
  const before = await keysIn(made.memory)
  const isUntouched = async () => {
    expect(await keysIn(made.memory)).toEqual(before)
    expect(await read(new BlobDatastore(made.memory), 'a')).toEqual(OLD)
  }
  return { ...made, isUntouched }
}

test('any content, cut in any way, reads back in any range', async () => {
  const small = fc.nat(70)
  const cases = fc.tuple(small, fc.integer({ min: 1, max: 24 }), fc.array(small), small, small)
  const property = fc.asyncProperty(cases, async ([size, pieceBytes, cuts, start, end]) => {
    await using blobs = new BlobDatastore(new MemoryDatastore(), { pieceBytes })
    const bytes = content(size)
    const chunks = [0, ...cuts.toSorted((a, b) => a - b)].map((at, index, all) => bytes.subarray(at, all[index + 1]))
    expect(await blobs.writeBlob('a', chunks)).toEqual(statOf(bytes))
    expect(await blobs.statBlob('a')).toEqual(statOf(bytes))
    expect(await read(blobs, 'a')).toEqual(bytes)
    expect(await read(blobs, 'a', { start, end })).toEqual(bytes.subarray(start, end))
  })
  await fc.assert(property, { seed: 1, numRuns: 100 })
})

describe('names', () => {
  test('stay apart, list in order and by prefix, and never look like records', async () => {
    const text = fc.array(fc.constantFrom('/', '\0', 'a', '.', '.cairnstore', '😀', '～', '\n'), { maxLength: 4 })
    const name = text.map((parts) => parts.join(''))
    const property = fc.asyncProperty(
      fc.uniqueArray(name.filter(Boolean)),
      name,
      name,
      async (names, prefix, after) => {
        await using blobs = new BlobDatastore(new MemoryDatastore())
        for (const each of names) await blobs.writeBlob(each, Buffer.from(each))
        await gc(blobs)
        const listed = async (options) => (await blobs.listBlobs(options).toArray()).map((blob) => blob.name)
        const sorted = names.toSorted(compareKeys)
        expect(await listed({})).toEqual(sorted)
        expect(await listed({ prefix })).toEqual(sorted.filter((each) => each.startsWith(prefix)))
        expect(await listed({ after })).toEqual(sorted.filter((each) => compareKeys(each, after) > 0))
        for (const each of names) expect(String(await read(blobs, each))).toBe(each)
        expect((await keysIn(blobs)).join()).not.toContain('/.cairnstore/')
      },
    )
    await fc.assert(property, { seed: 2, numRuns: 100 })
  })

  test('have 50 bytes less than keys, and on flatfs may look like paths', async () => {
    const blobs = closing(new BlobDatastore(new FlatfsDatastore(tempFolder())))
    for (const name of ['../../x', 'É'.repeat(100) + '/']) {
      await blobs.writeBlob(name, OLD)
      expect(await read(blobs, name)).toEqual(OLD)
    }
    await expect(blobs.writeBlob('x'.repeat(202), OLD)).rejects.toThrow("this store's limit of 201 bytes")
    for (const name of ['', '\ud800', 7]) expect((await failure(blobs.statBlob(name))).code).toBe('ERR_INVALID_KEY')
  })
})

test('bad options are refused', async () => {
  const { blobs, isUntouched } = await holdingOld()
  for (const range of [{ start: -1 }, { end: 1.5 }, { start: '1' }, { sha256: 1 }, { offset: 1 }]) {
    expect((await failure(read(blobs, 'a', range))).code).toBe('ERR_INVALID_ARGUMENT')
  }
  await expect(blobs.writeBlob('a', NEW, { ttlMs: 5 })).rejects.toThrow('Blobs have no ttlMs')
  await expect(blobs.listBlobs({ prefx: 'a' }).toArray()).rejects.toThrow('prefx')
  await expect(blobs.deleteBlob('a', { expect: [] })).rejects.toThrow('Blobs have no expect')
  await isUntouched()
  for (const options of [{ pieceBytes: 0 }, { abandonedAfterMs: -1 }, null]) {
    expect(() => new BlobDatastore(new MemoryDatastore(), options)).toThrow(/must be/)
  }
})

test("pieces fit the child's values", async () => {
  const child = new WrappingDatastore(new MemoryDatastore(), { maxValueBytes: 200 })
  expect(() => new BlobDatastore(child, { pieceBytes: 197 })).toThrow('pieceBytes can be at most 196')
  await closing(new BlobDatastore(child)).writeBlob('a', content(400))
  expect((await child.query({ prefix: '/.blobs/data' }).toArray()).map(({ value }) => value.length)).toEqual([
    200, 200, 12,
  ])
})

test('an overwrite and a delete take the old pieces with them', async () => {
  const { blobs, memory } = await faultyBlobs()
  await blobs.writeBlob('a', content(1500))
  await blobs.writeBlob('a', NEW)
  expect(await keysIn(memory, '/.blobs/data')).toHaveLength(8)
  await blobs.deleteBlob('a')
  await blobs.deleteBlob('a')
  expect(await keysIn(memory)).toEqual([])
  expect(await blobs.statBlob('a')).toBeUndefined()
  await expect(read(blobs, 'a')).rejects.toThrow('There is no blob "a"')
})

describe('sources', () => {
  test.each(
    Object.entries({
      'a Node stream': () => Readable.from([NEW.subarray(0, 33), NEW.subarray(33)]),
      'a web stream': () => new Blob([NEW]).stream(),
      'a generator that reuses its buffer': async function* () {
        const reused = Buffer.alloc(24)
        for (let at = 0; at < NEW.length; at += 24) yield reused.fill(NEW.subarray(at, at + 24))
        reused.fill(0)
      },
    }),
  )('%s', async (_, source) => {
    const { blobs, faulty } = await faultyBlobs()
    faulty.inject({ on: 'put', delay: 1 })
    expect(await blobs.writeBlob('a', source())).toEqual(statOf(NEW))
    expect(await read(blobs, 'a')).toEqual(NEW)
  })

  test('one that throws half-way, or gives no bytes, leaves the earlier blob and nothing else', async () => {
    const { blobs, isUntouched } = await holdingOld()
    const broken = new Error('The source broke.')
    function* throwing() {
      yield NEW
      throw broken
    }
    expect(await failure(blobs.writeBlob('a', throwing()))).toBe(broken)
    expect((await failure(blobs.writeBlob('a', createReadStream(join(tempFolder(), 'missing'))))).code).toBe('ENOENT')
    const mixed = Readable.from([NEW, 'text'])
    await expect(blobs.writeBlob('a', mixed)).rejects.toThrow('must be a Uint8Array, not a string')
    for (const source of ['text', null, new Blob([NEW])]) {
      await expect(blobs.writeBlob('a', source)).rejects.toThrow("A blob's source must be a stream")
    }
    await isUntouched()
    expect(mixed.destroyed).toBe(true)
  })

  test('a stream that fails before it is read does not crash the process', async () => {
    const { blobs, faulty } = await faultyBlobs()
    faulty.inject({ on: 'get', delay: 10 })
    await expect(blobs.writeBlob('a', new PassThrough().destroy(new Error('Early.')))).rejects.toThrow('Early.')
  })

  test('an abort closes one that has stalled, and so does a refusal one that was never read', async () => {
    const { blobs, isUntouched } = await holdingOld()
    const [node, unread, cancel] = [new PassThrough(), new PassThrough(), vi.fn()]
    node.write(NEW)
    const web = new ReadableStream({ start: (controller) => controller.enqueue(NEW), cancel })
    for (const source of [node, web]) {
      expect((await failure(blobs.writeBlob('a', source, { signal: AbortSignal.timeout(20) }))).name).toBe(
        'TimeoutError',
      )
    }
    await failure(blobs.writeBlob('', unread))
    expect([node.destroyed, cancel.mock.calls.length, unread.destroyed]).toEqual([true, 1, true])
    await isUntouched()
  })

  test('an endless one lets timers run, and is read no faster than the store takes it', async () => {
    const { blobs, faulty } = await faultyBlobs()
    let given = 0
    function* endless(bytes) {
      for (; ; given++) yield bytes
    }
    await expect(blobs.writeBlob('a', endless(content(0)), { signal: AbortSignal.timeout(20) })).rejects.toThrow(
      'timeout',
    )

    // The store hangs, and the abort gets through all the same.
    const stuck = latch()
    faulty.inject({ on: 'put', key: isPiece, delay: stuck.opened })
    given = 0
    await expect(blobs.writeBlob('a', endless(content(10)), { signal: AbortSignal.timeout(50) })).rejects.toThrow(
      'timeout',
    )
    expect(given).toBeLessThan(6)
    stuck.open()
    await vi.waitFor(async () => expect(await keysIn(blobs)).toEqual([]))
  })
})

describe('a write', () => {
  test('leaves the old blob or the new one, whichever of its calls fails', async () => {
    const outcomes = new Set()
    for (const applied of [0, Infinity]) {
      for (let skip = 0, hits = 1; hits > 0; skip++) {
        const { blobs, faulty, memory, isUntouched } = await holdingOld()
        const fault = faulty.inject({ on: ['read', 'write', 'sync'], skip, times: 1, fail: true, applied })
        const [{ status }] = await Promise.allSettled([blobs.writeBlob('a', NEW)])
        faulty.heal()
        hits = fault.hits
        const isNew = (await read(blobs, 'a')).equals(NEW)
        outcomes.add(`${status}, ${isNew ? 'new' : 'old'}`)
        if (!isNew) await isUntouched()
        await gc(blobs)
        expect(await keysIn(memory)).toHaveLength(isNew ? 10 : 12)
      }
    }
    expect([...outcomes].sort()).toEqual(['fulfilled, new', 'rejected, new', 'rejected, old'])
  })

  test('keeps its pieces for a head that may still reach the server', async () => {
    const { blobs, faulty, memory } = await faultyBlobs({ shared: true })
    const batch = vi.spyOn(faulty, 'batch')
    faulty.inject({ on: 'batch', key: isHead, fail: new IOError('The connection was lost.', { transient: true }) })
    await expect(blobs.writeBlob('a', NEW)).rejects.toThrow('The connection was lost.')
    await memory.batch(batch.mock.calls[0][0])
    expect(await read(blobs, 'a')).toEqual(NEW)
  })

  test('syncs its pieces before its head, and its head before the old pieces go', async () => {
    const { blobs, memory } = await holdingOld()
    const steps = []
    const { put, batch } = Object.getPrototypeOf(memory)
    memory.put = (...args) => put.apply(memory, args).then(() => steps.push('put'))
    memory.sync = async () => steps.push('sync')
    memory.batch = (operations, options) => {
      steps.push(isHead(operations[0].key) ? `head, synced: ${options.sync}` : 'delete')
      return batch.call(memory, operations, options)
    }
    await blobs.writeBlob('a', NEW)
    expect(steps.filter((step, at) => step !== steps[at - 1])).toEqual(['put', 'sync', 'head, synced: true', 'delete'])
  })

  test('that is long syncs on its way, and fails if that does', async () => {
    const { blobs, faulty, memory } = await faultyBlobs({ pieceBytes: 1 << 20 })
    const syncs = faulty.inject({ on: 'sync', times: 1, fail: true })
    async function* source() {
      yield Buffer.alloc(33 << 20)
      await syncs.struck
    }
    expect((await failure(blobs.writeBlob('a', source()))).code).toBe('ERR_IO')
    expect(await keysIn(memory)).toEqual([])
  })

  test('is ended by close, which waits until it has tidied up', async () => {
    const { blobs, isUntouched } = await holdingOld()
    const failed = failure((await halfWritten(blobs, 'a', NEW)).written)
    await blobs.close()
    await isUntouched()
    expect((await failed).code).toBe('ERR_CLOSED')
    for (const call of [blobs.writeBlob('a', NEW), blobs.deleteBlob('a'), read(blobs, 'a')].map(failure)) {
      expect((await call).code).toBe('ERR_CLOSED')
    }
  })

  test('waits for exclusive, and passes it from within', async () => {
    const { blobs } = await holdingOld()
    const inside = exclusive(blobs, async (options) => {
      await settle()
      await blobs.writeBlob('copy', blobs.readBlob('a', options), options)
    })
    await Promise.all([inside, blobs.writeBlob('a', NEW)])
    expect([await read(blobs, 'copy'), await read(blobs, 'a')]).toEqual([OLD, NEW])
  })

  test.each([30, 300])('costs a few batches, beside %i others on its name', async (count) => {
    const { blobs, faulty, memory } = await faultyBlobs()
    const batch = vi.spyOn(faulty, 'batch')
    await Promise.all(Array.from({ length: count }, (_, seed) => blobs.writeBlob('a', content(5, String(seed)))))
    expect(batch.mock.calls.length).toBeLessThanOrEqual(7 * count)
    expect(await keysIn(memory)).toHaveLength(3)
  })

  test('within exclusive does not wait for those that wait for exclusive', async () => {
    const { blobs, faulty, memory } = await faultyBlobs()
    const race = (options?) => Promise.all(Array.from({ length: 20 }, () => blobs.writeBlob('a', OLD, options)))
    const inLine = faulty.inject({ on: 'batch', key: isHead, skip: 22, times: 1, delay: 1 })
    await Promise.all([race(), inLine.struck.then(() => exclusive(blobs, race))])
    expect(await keysIn(memory)).toHaveLength(12)
  })

  test('races others on its name, beside gc and scrub: one wins, and the rest leave nothing', async () => {
    const { blobs, memory } = await faultyBlobs()
    const other = closing(new BlobDatastore(memory, { pieceBytes: 10 }))
    const versions = Array.from({ length: 12 }, (_, seed) => content(72, String(seed)))
    const race = () => Promise.all(versions.map((bytes, index) => (index % 2 ? blobs : other).writeBlob('a', bytes)))
    await race()
    expect(await keysIn(memory)).toHaveLength(10)
    await Promise.all([race(), gc(blobs), scrub(other), gc(other)])
    expect(versions).toContainEqual(await read(blobs, 'a'))
    expect(await keysIn(memory)).toHaveLength(10)
  })
})

describe('a read', () => {
  test('that has begun never gives a byte of the next version', async () => {
    const { blobs } = await holdingOld()
    const got = []
    const reading = async () => {
      for await (const chunk of blobs.readBlob('a')) if (got.push(chunk) === 1) await blobs.writeBlob('a', NEW)
    }
    expect(await failure(reading())).toMatchObject({
      transient: true,
      message: expect.stringContaining('was replaced'),
    })
    expect(Buffer.concat(got)).toEqual(OLD.subarray(0, got.length * 10))
    await expect(read(blobs, 'a', { sha256: statOf(OLD).sha256 })).rejects.toThrow('was replaced')
    expect(await read(blobs, 'a', { sha256: statOf(NEW).sha256 })).toEqual(NEW)
  })

  test('that has given nothing yet moves on to the next version', async () => {
    const { blobs, faulty, memory } = await holdingOld()
    const held = latch()
    const fault = faulty.inject({ on: 'get', key: isPiece, delay: held.opened })
    const reading = read(blobs, 'a')
    await fault.struck
    await new BlobDatastore(memory).writeBlob('a', NEW)
    held.open()
    expect(await reading).toEqual(NEW)
  })

  test('through a snapshot outlasts an overwrite', async () => {
    const { blobs } = await holdingOld()
    await using view = await snapshot(blobs)
    await blobs.writeBlob('a', NEW)
    expect(await read(new BlobDatastore(view), 'a')).toEqual(OLD)
  })

  test('fetches only the pieces of its range, a few ahead, and stops at an abort', async () => {
    const { blobs, faulty } = await holdingOld()
    const gets = faulty.inject({ on: 'get', key: isPiece, delay: 0 })
    await read(blobs, 'a', { start: 39, end: 50 })
    expect(gets.hits).toBe(2)
    const controller = new AbortController()
    const chunks = blobs.readBlob('a', { signal: controller.signal })[Symbol.asyncIterator]()
    await chunks.next()
    expect(gets.hits).toBe(2 + 4)
    controller.abort(new Error('Enough.'))
    await expect(chunks.next()).rejects.toThrow('Enough.')
  })
})
