import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import {
  ChecksumDatastore,
  CorruptError,
  ExpiringDatastore,
  MirrorDatastore,
  MountDatastore,
  NamespaceDatastore,
  TransformingDatastore,
  gc,
  scrub,
} from 'cairnstore'
import { backup } from 'cairnstore/backup'
import { ContentAddressedDatastore } from 'cairnstore/ipfs'
import { tempFolder } from '../../../test/support/folders.js'
import { bytes } from '../../../test/support/values.js'
import { blockOf } from '../../ipfs/test/blocks.js'
import { failure, flip, layeredStore, level, log, tables } from '../../level/test/stores.js'
import { JobDatastore, ProbeDatastore } from './stores.js'

class OwnError extends Error {
  code = 'E_OWN'
}

/** Changes nothing, and throws what `throws` gives from the method that `failIn` names. */
class PickyDatastore extends TransformingDatastore {
  failIn = undefined
  throws = () => new OwnError('bad header')

  constructor(child = new ProbeDatastore()) {
    super(child, { type: 'picky' })
    for (const method of ['encodeKey', 'decodeKey', 'encodeRange', 'encodeValue', 'decodeValue']) {
      this[method] = (given) => {
        if (this.failIn === method) throw this.throws()
        return given
      }
    }
  }
}

function mounted(store, prefix = '/m') {
  const mount = new MountDatastore({ [prefix]: store })
  onTestFinished(() => mount.close())
  return mount
}

describe("an error from a wrapper's mapping", () => {
  const where = (method, key = '/k') => `bad header (in ${method} of the picky wrapper, for the key "${key}")`

  test.each([
    [where('decodeValue'), (store) => store.get('k')],
    [where('decodeValue'), (store) => store.getMany(['/absent', '/k'])],
    [where('decodeValue'), (store) => store.query().toArray()],
    [where('decodeValue'), (store) => store.batch([], { expect: [{ key: '/k', value: bytes('v') }] })],
    [where('encodeValue'), (store) => store.put('/k', bytes('v'))],
    [where('encodeKey'), (store) => store.has('/k')],
    [where('decodeKey').replace('the key', 'the stored key'), (store) => store.queryKeys().toArray()],
    ['bad header (in encodeRange of the picky wrapper)', (store) => store.queryKeys().toArray()],
  ])('%# stays itself, and says: %s', async (message, call) => {
    const store = new PickyDatastore()
    await store.put('/k', bytes('v'))
    store.failIn = /\(in (\w+)/.exec(message)[1]
    const error = await failure(call(store))
    expect(error).toBeInstanceOf(OwnError)
    expect(error).toMatchObject({ code: 'E_OWN', message, stack: expect.stringContaining(message) })
  })

  test('has the key as the caller of a read, a query or a backup spells it', async () => {
    const picky = new PickyDatastore()
    const store = mounted(new NamespaceDatastore(new ExpiringDatastore(picky), '/ns'))
    await store.put('/m/k', bytes('v'))
    Object.assign(picky, { failIn: 'decodeValue', throws: () => new CorruptError('bad header.') })
    const file = join(tempFolder(), 'backup')
    for (const call of [
      () => store.getMany(['/m/a', '/m/k']),
      () => store.query().toArray(),
      () => backup(store, file),
    ]) {
      const error = await failure(call())
      expect([error instanceof CorruptError, error.key, error.message.split(') ')[1]]).toEqual([
        true,
        '/m/k',
        'From the top of the stack, that is the key "/m/k".',
      ])
    }
  })

  test('that is thrown again and again names only the last key', async () => {
    const store = new PickyDatastore()
    const shared = new CorruptError('bad header')
    Object.assign(store, { failIn: 'encodeKey', throws: () => shared })
    for (const key of ['/a', '/$&', '/b']) {
      expect(await failure(store.get(key))).toBe(shared)
      expect(shared).toMatchObject({ code: 'ERR_CORRUPT', message: where('encodeKey', key) })
      expect(shared.stack.split('\n')[0]).toMatch(/^\w+: bad header \([^()]*\)$/)
    }
  })

  test.each(['text', undefined, Object.freeze(new Error('frozen')), Object.assign(new Error(), { message: 7 })])(
    'that is %s passes as it is',
    async (thrown) => {
      const store = Object.assign(new PickyDatastore(), { failIn: 'encodeKey', throws: () => thrown })
      await expect(store.get('/k')).rejects.toBe(thrown)
    },
  )

  test("that is the signal's reason passes as it is", async () => {
    const controller = new AbortController()
    const throws = () => (controller.abort(new Error('enough')), controller.signal.reason)
    const store = Object.assign(new PickyDatastore(), { failIn: 'encodeValue', throws })
    expect((await failure(store.put('/k', bytes('v'), { signal: controller.signal }))).message).toBe('enough')
  })
})

describe('beneath a mount or a namespace', () => {
  const findingsOf = async (store) => (await scrub(store, { dryRun: true })).findings
  const keysIn = (message) => [...message.matchAll(/"(\/[^"]*)"/g)].map(([, key]) => key)

  async function damagedLevel() {
    const { folder } = await layeredStore()
    flip(tables(folder)[0], 6000)
    const store = level(folder)
    const [{ message }] = await findingsOf(store)
    expect(keysIn(message)).toEqual([])
    const keys = keysIn((await failure(scrub(store))).message)
    expect(keys).toEqual([expect.stringMatching(/^\/k\//), expect.stringMatching(/^\/k\//)])
    return { store, keys }
  }

  test.each([
    ['a mount', (store) => mounted(store), (key) => `/m${key}`],
    ['a namespace', (store) => new NamespaceDatastore(store, '/k'), (key) => key.slice(2)],
    ['both', (store) => mounted(new NamespaceDatastore(store, '/k'), '/$&'), (key) => `/$&${key.slice(2)}`],
  ])("LevelDB's findings and failed queries spell keys as the caller of %s does", async (_name, wrap, spell) => {
    const { store, keys } = await damagedLevel()
    const top = wrap(store)
    const range = { gte: expect.stringContaining(spell(keys[0])), lt: expect.stringContaining(spell(keys[1])) }
    expect(await findingsOf(top)).toMatchObject([{ range }])
    expect(keysIn((await failure(scrub(top))).message)).toEqual(keys.map(spell))
    for (let time = 0; time < 2; time++) {
      const error = await failure(top.query().toArray())
      expect([error.code, error.range, keysIn(error.message)]).toEqual([
        'ERR_CORRUPT',
        range,
        [...keys, ...keys.map(spell)],
      ])
    }
  })

  test('a finding has no range outside the namespace, and all of a mount if any key may be touched', async () => {
    const { store } = await damagedLevel()
    const [outside] = await findingsOf(new NamespaceDatastore(store, '/other'))
    expect(outside).not.toHaveProperty('range')

    const { folder } = await layeredStore()
    flip(log(folder), 100)
    expect((await findingsOf(mounted(level(folder)))).map(({ range }) => range)).toContainEqual({
      gte: '/m/',
      lt: '/m0',
    })
  })

  test.each([
    ['checksum', (child) => new ChecksumDatastore(child), scrub],
    ['expiring', (child) => new ExpiringDatastore(child), gc],
    ['mirror', (child) => new MirrorDatastore([new ChecksumDatastore(child), new ProbeDatastore()]), scrub],
  ])('a finding of %s names the key as the caller does', async (_name, wrap, job) => {
    const child = new ProbeDatastore()
    const store = mounted(wrap(child))
    await store.put('/m/k', bytes('v'))
    child.data.set('/k', bytes('damaged'))
    const { findings } = await job(store, { dryRun: true })
    expect(new Set(findings.map(({ key }) => key))).toEqual(new Set(['/m/k']))
  })

  test.each([
    ['checksum', (child) => new ChecksumDatastore(child)],
    ['content-addressed', (child) => new ContentAddressedDatastore(child, { prefix: '/in' })],
  ])('a finding of %s that quotes a failed read spells its key too', async (_name, wrap) => {
    const child = new ProbeDatastore()
    const store = mounted(wrap(new MountDatastore({ '/in': new ChecksumDatastore(child) })))
    const { key } = blockOf('good')
    await store.open()
    await child.put(key, bytes('damaged'))
    const { findings } = await scrub(store, { dryRun: true })
    expect(findings.map((finding) => finding.key)).toEqual([`/m/in${key}`, `/m/in${key}`])
  })

  test('a damaged block is named as the caller does, by a query and by a salvage', async () => {
    const child = new ProbeDatastore()
    const store = mounted(new ContentAddressedDatastore(child))
    const { key } = blockOf('good')
    await child.put(key, bytes('bad'))
    expect((await failure(store.query().toArray())).key).toBe(`/m${key}`)
    expect((await scrub(store, { salvage: true })).findings).toMatchObject([{ key: `/m${key}` }])
    expect(await store.has(`/m/DAMAGED-${key.slice(1)}`)).toBe(true)
  })

  test("an app's own finding has its key spelled, and its message left alone", async () => {
    const finding = { message: 'The file "/var/k" of "/k" is bad.', key: '/k', repaired: true }
    const { findings } = await scrub(mounted(new JobDatastore(() => ({ findings: [finding] }))))
    expect(findings).toMatchObject([{ message: finding.message, key: '/m/k' }])
  })
})
