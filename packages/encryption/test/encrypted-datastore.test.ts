import { inspect } from 'node:util'
import { ChecksumDatastore, MeasureDatastore, MirrorDatastore, gc, json, scrub, transaction, typed } from 'cairnstore'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import CRC32 from 'crc-32'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../../../test/support/folders.js'
import { inSlices, reportOf } from '../../../test/support/slices.js'
import { bytes, contents, text } from '../../../test/support/values.js'
import { NEW, OLD, OTHER, encrypted, fill, flip } from './support.js'

const refusal = (code, message) => ({ code, message: expect.stringMatching(message) })

test('one value is stored differently each time, with 52 bytes over', async () => {
  const child = new MemoryDatastore()
  const store = encrypted(child, NEW)
  const stored = new Set()
  for (let round = 0; round < 3; round++) {
    await store.put('/a', bytes('ada@example.com'))
    stored.add(Buffer.from(await child.get('/a')).toString('latin1'))
  }
  expect([...stored].map((each) => [each.length, each.includes('ada')])).toEqual(Array(3).fill([15 + 52, false]))
  expect(store.traits.maxValueBytes).toBe(child.traits.maxValueBytes - 52)
})

test('transactions that race lose no update', async () => {
  const store = typed(encrypted(new MemoryDatastore(), NEW), json)
  const increment = () => transaction(store, async (tx) => tx.put('/n', ((await tx.get('/n')) ?? 0) + 1))
  await Promise.all(Array.from({ length: 30 }, increment))
  expect(await store.get('/n')).toBe(30)
})

describe('secrets', () => {
  test.each([
    [undefined, /keys must be an array, not undefined/],
    [NEW, /keys must be an array, not an object/],
    [[], /keys is empty/],
    [[NEW, undefined], /Secret 2 of keys must be a Uint8Array of 32 random bytes, not undefined/],
    [[NEW.toString('base64')], /Secret 1 of keys must be a Uint8Array of 32 random bytes, not a string\.$/],
    [[NEW, OLD.subarray(0, 16)], /Secret 2 of keys has 16 bytes, and must have 32/],
    [[Buffer.from(NEW.toString('base64'))], /has 44 bytes/],
  ])('bad ones are refused at once (%#)', (keys, message) => {
    expect(() => new EncryptedDatastore(new MemoryDatastore(), { keys })).toThrow(
      expect.objectContaining(refusal('ERR_INVALID_ARGUMENT', message)),
    )
  })

  test('the caller may wipe its buffer', async () => {
    const [child, key] = [new MemoryDatastore(), Buffer.from(NEW)]
    const store = encrypted(child, key)
    key.fill(0)
    await store.put('/a', bytes('kept'))
    expect(text(await encrypted(child, NEW).get('/a'))).toBe('kept')
  })

  test.each([
    ['alone', (store) => store],
    ['beneath a journal', (store) => new JournalDatastore(store)],
    ['on a side of a mirror', (store) => new MirrorDatastore([store, new MemoryDatastore()])],
  ])('a wrong one is refused at open, %s, and nothing is written', async (_, wrap) => {
    const folder = tempFolder()
    const stackWith = (key) => wrap(encrypted(new LevelDatastore(folder), key))
    const stored = async () => {
      await using level = new LevelDatastore(folder)
      await level.open({ raw: true })
      return await level.query().toArray()
    }
    const first = stackWith(OLD)
    await fill(first, 3)
    await first.close()
    const before = await stored()

    const wrong = refusal('ERR_LAYOUT', /Its secrets have the ids \w{12}, and keys has only \w{12}\./)
    for (const options of [{}, { readOnly: true }, { salvage: true }]) {
      await expect(stackWith(OTHER).open(options)).rejects.toMatchObject(wrong)
    }
    await expect(stackWith(OTHER).put('/a', bytes('x'))).rejects.toMatchObject(wrong)
    expect(await stored()).toEqual(before)
  })

  test('none shows in an error, a report, a metric or inspect', async () => {
    const child = new MemoryDatastore()
    await fill(encrypted(child, OLD), 3)
    await fill(encrypted(child, OTHER, OLD), 1, '/z')
    await flip(child, '/k/0001')
    const store = new MeasureDatastore(encrypted(child, NEW, OLD))
    const caught = (promise) => promise.then(expect.unreachable, (error) => error)
    const shown = [
      await caught(store.get('/z/0000')),
      await caught(store.get('/k/0001')),
      await caught(scrub(store)),
      await caught(gc(store)),
      await caught(encrypted(child, Buffer.from(NEW).reverse()).open()),
      store.metrics(),
      store,
    ]
    const printed = inspect(shown, { depth: Infinity, showHidden: true, getters: true, maxArrayLength: Infinity })
    const squeezed = (printed + JSON.stringify(store.child)).replace(/\s/g, '')
    expect(squeezed).toContain('EncryptedDatastore')
    for (const secret of [NEW, OLD].map((each) => each.subarray(0, 6))) {
      for (const form of [secret.toString('hex'), secret.toString('base64'), secret.join()]) {
        expect(squeezed).not.toContain(form)
      }
    }
  })
})

describe('values that are not as they were put', () => {
  test('each flipped bit and each cut is damage, and never a missing secret or a newer format', async () => {
    const child = new MemoryDatastore()
    const store = encrypted(child, NEW, OLD)
    await store.put('/a', bytes('abc'))
    const stored = await child.get('/a')
    const flipped = Array.from({ length: stored.length * 8 }, (_, bit) =>
      Uint8Array.from(stored, (byte, at) => (at === bit >> 3 ? byte ^ (1 << (bit % 8)) : byte)),
    )
    const cut = Array.from(stored, (_, length) => stored.subarray(0, length))
    for (const damaged of [...flipped, ...cut, Buffer.concat([stored, bytes('x')])]) {
      await child.put('/a', damaged)
      await expect(store.get('/a')).rejects.toMatchObject(refusal('ERR_CORRUPT', /"\/a"/))
    }
  })

  test('a value that was moved is refused', async () => {
    const child = new MemoryDatastore()
    const store = encrypted(child, NEW)
    await store.put('/admin', bytes('yes'))
    await child.put('/eve', await child.get('/admin'))
    await expect(store.get('/eve')).rejects.toMatchObject(refusal('ERR_CORRUPT', /"\/eve" was changed, or moved/))
    expect(text(await store.get('/admin'))).toBe('yes')
  })

  test('data in clear is refused at open, and with salvage is never returned', async () => {
    const folder = tempFolder()
    await using level = new LevelDatastore(folder)
    const data = await fill(level, 20)
    await level.close()
    const store = encrypted(level, NEW)
    await expect(store.open()).rejects.toMatchObject(
      refusal('ERR_LAYOUT', /The value of "\/k\/0000" is not encrypted.*cairnstore migrate/),
    )
    await store.open({ salvage: true })
    await expect(store.get('/k/0000')).rejects.toMatchObject(refusal('ERR_CORRUPT', /not written through/))
    expect(await contents(level)).toEqual(data)
  })

  test.each([0, 4, 10, -1])(
    'a store whose only value is damaged at byte %i opens, and a put mends it',
    async (place) => {
      const child = new MemoryDatastore()
      await fill(encrypted(child, NEW), 1)
      await flip(child, '/k/0000', place)
      const store = encrypted(child, NEW)
      expect((await reportOf(scrub(store))).findings).toMatchObject([{ key: '/k/0000' }])
      await fill(store, 1)
      expect((await scrub(store)).findings).toEqual([])
    },
  )

  test('a store opens over a first value that its child cannot read', async () => {
    const memory = new MemoryDatastore()
    await fill(encrypted(new ChecksumDatastore(memory), NEW), 2)
    await flip(memory, '/k/0000')
    expect(text(await encrypted(new ChecksumDatastore(memory), NEW).get('/k/0001'))).toBe('value 1')
    await expect(encrypted(new ChecksumDatastore(memory), OLD).open()).rejects.toThrow(/keys has only/)
  })

  test('a newer format is refused, and gc leaves it', async () => {
    const child = new MemoryDatastore()
    const store = encrypted(child, NEW, OLD)
    await store.put('/a', bytes('abc'))
    const newer = Buffer.from(await child.get('/a'))
    newer[1] = 2
    newer.writeInt32BE(CRC32.buf(newer.subarray(0, 8)), 8)
    await child.put('/a', newer)
    await expect(store.get('/a')).rejects.toMatchObject(refusal('ERR_UNSUPPORTED', /format 2/))
    expect((await reportOf(gc(store))).findings).toMatchObject([{ key: '/a' }])
    expect(Buffer.from(await child.get('/a'))).toEqual(newer)
    // Without a record, the values have to say whether the stack is theirs.
    const copy = new MemoryDatastore()
    await copy.put('/a', newer)
    await expect(encrypted(copy, NEW).open()).rejects.toMatchObject(refusal('ERR_UNSUPPORTED', /format 2/))
  })
})

describe('scrub', () => {
  test('tells damage from a missing secret, whole and in slices', async () => {
    const child = new MemoryDatastore()
    await fill(encrypted(child, NEW), 5)
    await fill(encrypted(child, OLD, NEW), 1, '/old')
    await flip(child, '/k/0002')
    await flip(child, '/k/0003', 4)
    const findings = [
      { key: '/k/0002', message: expect.stringMatching(/was changed/) },
      { key: '/k/0003', message: expect.stringMatching(/is damaged/) },
      { key: '/old/0000', message: expect.stringMatching(/secret that was not given.*not damage/) },
      { message: expect.stringMatching(/Values may need a secret that was not given/) },
    ]
    const notesOf = ({ ran }) => ran.flatMap(({ result }) => result.notes ?? []).join()

    const report = await reportOf(scrub(encrypted(child, NEW)))
    expect(report.findings).toMatchObject(findings)
    expect(notesOf(report)).toMatch(/A secret is missing/)
    expect((await inSlices(scrub, encrypted(child, NEW))).findings).toMatchObject(findings)
    const withBoth = await reportOf(scrub(encrypted(child, NEW, OLD)))
    expect(withBoth.findings).toMatchObject(findings.slice(0, 2))
    expect(notesOf(withBoth)).not.toMatch(/missing/)
  })

  test('of a mirror heals damage, and gives up nothing for a missing secret', async () => {
    const sides = [new MemoryDatastore(), new MemoryDatastore()]
    const mirrorWith = (...keys) => new MirrorDatastore(sides.map((side) => encrypted(side, ...keys)))
    const mirror = mirrorWith(NEW)
    const data = await fill(mirror, 5)
    await flip(sides[0], '/k/0002')
    expect((await scrub(mirror)).findings).toMatchObject([{ key: '/k/0002', repaired: true }])

    await encrypted(sides[0], OLD, NEW).put('/old', bytes('kept'))
    await encrypted(sides[1], OLD, NEW).put('/old', bytes('kept'))
    await expect(scrub(mirror, { salvage: true })).rejects.toThrow(/secret that was not given/)
    expect(await contents(mirrorWith(NEW, OLD))).toEqual({ ...data, '/old': 'kept' })
  })
})

test('an index above encryption needs plaintextKeys, and is not built again for it', async () => {
  const memory = new MemoryDatastore()
  const byEmail = { prefix: '/users', codec: 'json', fields: ['email'] }
  const over = (indexes) => new IndexingDatastore(new MeasureDatastore(encrypted(memory, NEW)), indexes)
  await expect(over({ a: { ...byEmail, plaintextKeys: true }, byEmail }).open()).rejects.toMatchObject(
    refusal('ERR_UNSUPPORTED', /index "byEmail" would show the values of its fields.*plaintextKeys: true/),
  )

  await memory.open()
  const store = over({ byEmail: { ...byEmail, plaintextKeys: true } })
  await typed(store, json).put('/users/1', { email: 'a@example.com' })
  const found = await lookup(store, 'byEmail', { equals: ['a@example.com'] }).toArray()
  expect(found.map(({ key }) => key)).toEqual(['/users/1'])
  expect(text(await store.child.get('/.cairnstore/indexes/definitions'))).not.toContain('plaintextKeys')
})
