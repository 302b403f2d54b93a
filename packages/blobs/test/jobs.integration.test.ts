import { ChecksumDatastore, clear, gc, scrub } from 'cairnstore'
import { BlobDatastore } from 'cairnstore/blobs'
import { MemoryDatastore } from 'cairnstore/level'
import { describe, expect, test } from 'vitest'
import { inSlices, reportOf } from '../../../test/support/slices.js'
import { latch } from '../../../test/support/values.js'
import {
  closing,
  content,
  elsewhere,
  failure,
  faultyBlobs,
  halfWritten,
  isHead,
  keysIn,
  notesOf,
  read,
  stopClock,
} from './support.js'

const [OLD, NEW] = [content(95), content(72, 'new')]
const HOUR = 3_600_000
const Elsewhere = await elsewhere()

const flipped = (value) => value.map((byte, at) => (at === 5 ? byte ^ 1 : byte))

describe('damage', () => {
  test.each([
    ['is missing', () => undefined],
    ['fails its checksum', (value) => value.subarray(0, 9)],
    ['fails its checksum', () => new Uint8Array()],
    ['fails its checksum', flipped],
    ['fails its checksum', (_, neighbour) => neighbour],
  ])('a piece that %s (%#) fails the reads that need it, and scrub names its blob', async (how, spoil) => {
    const { blobs, memory } = await faultyBlobs()
    for (const name of ['a', 'b']) await blobs.writeBlob(name, OLD)
    const [, , , { key, value }, neighbour] = await memory.query({ prefix: '/.blobs/data' }).toArray()
    const spoiled = spoil(value, neighbour.value)
    await (spoiled ? memory.put(key, spoiled) : memory.delete(key))

    const message = `The blob "a" is damaged: piece 4 of 10, with bytes 30 to 39, ${how}. Write it again, or delete it.`
    for (const range of [{}, { start: 39, end: 40 }]) {
      expect(await failure(read(blobs, 'a', range))).toMatchObject({ code: 'ERR_CORRUPT', message })
    }
    expect(await read(blobs, 'a', { start: 40 })).toEqual(OLD.subarray(40))
    const findings = [{ key: '/.blobs/names/a', message, repaired: false }]
    expect((await failure(scrub(blobs))).report.findings).toMatchObject(findings)
    const sliced = await inSlices(scrub, blobs)
    expect(sliced.findings).toMatchObject(findings)
    expect(sliced.reports.length).toBeGreaterThan(10)
    expect((await scrub(blobs, { prefix: '/users' })).findings).toEqual([])
  })

  test.each([false, true])('a damaged head keeps its pieces until it is replaced (checksums: %s)', async (sums) => {
    const memory = new MemoryDatastore()
    const blobs = closing(new BlobDatastore(sums ? new ChecksumDatastore(memory) : memory, { pieceBytes: 10 }))
    for (const name of ['a', 'b']) {
      await blobs.writeBlob(name, OLD)
      await memory.put(`/.blobs/names/${name}`, flipped(await memory.get(`/.blobs/names/${name}`)))
    }
    await expect(blobs.statBlob('a')).rejects.toThrow('The blob "a" is damaged: its head')
    expect((await failure(blobs.listBlobs().toArray())).code).toBe('ERR_CORRUPT')
    expect((await reportOf(scrub(blobs))).findings.filter(({ path }) => path === 'blobs')).toHaveLength(2)
    expect(notesOf(await gc(blobs))).toContain('Kept 22 keys of blobs whose heads are damaged')

    await blobs.writeBlob('a', NEW)
    await blobs.deleteBlob('b')
    await gc(blobs)
    expect(await read(blobs, 'a')).toEqual(NEW)
    expect(await keysIn(memory)).toHaveLength(10)
  })
})

describe('gc where no other process can write', () => {
  test("sweeps a dead writer's keys at once, also in slices, and no key that is not a blob's", async () => {
    const { blobs, memory } = await faultyBlobs()
    await blobs.writeBlob('a', OLD)
    const id = 'f'.repeat(24)
    const strangers = ['/blobs/data/a', '/.blobs/x', '/.blobs/data/a/1', `/.blobs/data/a/v2-${id}-00000000`]
    for (const key of strangers) await memory.put(key, NEW)
    const before = await keysIn(memory, '/')
    const dead = closing(new Elsewhere(memory, { pieceBytes: 10 }))
    for (const name of ['a', 'b']) await halfWritten(dead, name, content(2000), { at: 1000 })

    expect(notesOf(await gc(blobs, { dryRun: true }))).toBe('Would delete 202 keys of unfinished or replaced blobs.')
    expect(await keysIn(memory, '/')).toHaveLength(before.length + 202)
    expect((await inSlices(gc, blobs)).reports.length).toBeGreaterThan(4)
    expect(await keysIn(memory, '/')).toEqual(before)
  })

  test('spares a write through any instance, however long it is idle', async () => {
    const pass = stopClock()
    const { blobs, memory } = await faultyBlobs({ abandonedAfterMs: HOUR })
    const { finish } = await halfWritten(blobs, 'a', NEW)
    pass(9 * HOUR)
    expect(notesOf(await gc(new BlobDatastore(memory, { abandonedAfterMs: 1 })))).toContain('Kept 4 keys of writes')
    await finish()
    expect(await read(blobs, 'a')).toEqual(NEW)
  })

  test('a write whose keys were cleared fails', async () => {
    const { blobs } = await faultyBlobs()
    const { finish } = await halfWritten(blobs, 'a', NEW)
    await clear(blobs, { prefix: '/.blobs' })
    await expect(finish()).rejects.toThrow('its pieces were cleared')
    expect(await keysIn(blobs)).toEqual([])
  })
})

describe('gc where others write, and there is no expect', () => {
  async function twoProcesses() {
    const pass = stopClock()
    const made = await faultyBlobs({ shared: true, abandonedAfterMs: HOUR })
    const other = closing(new Elsewhere(made.memory, { pieceBytes: 10, abandonedAfterMs: HOUR }))
    await made.blobs.writeBlob('a', OLD)
    const hasOnly = async (bytes) => {
      expect(await read(other, 'a')).toEqual(bytes)
      expect(await keysIn(other, '/.blobs/data')).toHaveLength(Math.ceil(bytes.length / 10))
    }
    return { ...made, pass, other, hasOnly }
  }

  test('a write is swept only after abandonedAfterMs', async () => {
    const { blobs, other, pass, hasOnly } = await twoProcesses()
    await halfWritten(blobs, 'a', NEW)
    pass(HOUR - 1)
    expect(notesOf(await gc(other))).toContain('Kept 4 keys')
    pass(1)
    await gc(other)
    await hasOnly(OLD)
  })

  test('a writer that was idle for half of it fails', async () => {
    const { blobs, pass, hasOnly } = await twoProcesses()
    const { finish } = await halfWritten(blobs, 'a', NEW)
    pass(HOUR / 2)
    await expect(finish()).rejects.toThrow('it was idle for 1800000 ms, which is at least half of abandonedAfterMs')
    await hasOnly(OLD)
  })

  test('a writer that is slow but not idle may take any time', async () => {
    const { blobs, other, pass, hasOnly } = await twoProcesses()
    async function* slowly() {
      for (let at = 0; at < NEW.length; at += 3) {
        pass(HOUR * 0.49)
        await gc(other)
        yield NEW.subarray(at, at + 3)
      }
    }
    await blobs.writeBlob('a', slowly())
    await hasOnly(NEW)
  })

  test('a gc whose clock is ahead makes the write fail', async () => {
    const { blobs, other, pass, hasOnly } = await twoProcesses()
    const { finish } = await halfWritten(blobs, 'a', NEW)
    pass(2 * HOUR)
    await gc(other)
    pass(-2 * HOUR)
    await expect(finish()).rejects.toThrow('a gc took it for abandoned')
    await hasOnly(OLD)
  })

  test('a writer that is paused after its last check fails, and puts the old head back', async () => {
    const { blobs, faulty, other, pass, hasOnly } = await twoProcesses()
    const paused = latch()
    // The first try, with expect, is refused.
    const fault = faulty.inject({ on: 'batch', key: isHead, skip: 1, times: 1, delay: paused.opened })
    const written = blobs.writeBlob('a', NEW)
    await fault.struck
    pass(2 * HOUR)
    await gc(other)
    paused.open()
    await expect(written).rejects.toThrow('a gc took it for abandoned')
    await hasOnly(OLD)
  })

  test('a gc that is paused after its last check spares a write that has succeeded meanwhile', async () => {
    const { blobs, faulty, other, pass } = await twoProcesses()
    const { finish } = await halfWritten(other, 'b', NEW)
    const paused = latch()
    const fault = faulty.inject({ on: 'batch', skip: 1, times: 1, delay: paused.opened })
    pass(2 * HOUR)
    const collected = gc(blobs)
    await fault.struck
    pass(-2 * HOUR)
    await finish()
    paused.open()
    await collected
    expect(await read(blobs, 'b')).toEqual(NEW)
  })
})
