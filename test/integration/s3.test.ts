import { randomBytes } from 'node:crypto'
import { closeSync, openSync, readFileSync, readdirSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { PassThrough } from 'node:stream'
import { inspect } from 'node:util'
import { MountDatastore, check, compareKeys, diskUsage, gc, scrub, snapshot, transaction } from 'cairnstore'
import { backup } from 'cairnstore/backup'
import { initStore, openStore } from 'cairnstore/config'
import { S3Datastore } from 'cairnstore/s3'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { folderWithSpec } from '../../packages/config/test/specs.js'
import sample from '../formats/samples/s3/v1.json'
import { freshName, useS3 } from '../support/servers.js'
import { bytes, contents, latch } from '../support/values.js'
import { s3Helpers, testAbandonedUploads } from './servers/s3.js'
import { closing, failure, outliveKilledHolder, put, puts, shareAmongFour } from './servers/sharing.js'

const server = useS3()
const { optionsFor, storeWith, newClient, nameOf, upload, download, list, intercepted } = s3Helpers(server)

test.each([
  [undefined, 'ERR_UNSUPPORTED'],
  [false, 'done'],
  [true, 'ERR_UNSUPPORTED'],
])('with shared: %s, expect and transactions that span keys, snapshots and backups are %s', async (shared, outcome) => {
  const store = storeWith(optionsFor({ shared }))
  for (const call of [
    () => store.batch([put('/a')], { expect: [{ key: '/c', value: undefined }] }),
    () => transaction(store, async (tx) => tx.put('/b', (await tx.get('/c')) ?? bytes('1'))),
    () => snapshot(store),
    () => backup(store, new PassThrough().resume()),
  ]) {
    expect(
      await call().then(
        () => 'done',
        (error) => error.code,
      ),
    ).toBe(outcome)
  }
  expect(await store.queryKeys().toArray()).toEqual(shared === false ? ['/a', '/b'] : [])
})

test('a spec can say shared, and it must be a boolean', async () => {
  const { endpoint, region, credentials } = server.clientConfig
  vi.stubEnv('TEST_KEY', credentials.accessKeyId).stubEnv('TEST_SECRET', credentials.secretAccessKey)
  onTestFinished(() => void vi.unstubAllEnvs())
  const keys = { accessKeyIdEnv: 'TEST_KEY', secretAccessKeyEnv: 'TEST_SECRET' }
  const folder = folderWithSpec({
    type: 's3',
    bucket: server.bucket,
    prefix: freshName(),
    endpoint,
    region,
    ...keys,
    shared: false,
  })
  await initStore(folder)
  expect(await contents(await snapshot(closing(await openStore(folder))))).toEqual({})
  expect(() => new S3Datastore(optionsFor({ shared: 'false' }))).toThrow('shared must be')
})

describe('names and listings', () => {
  test('more than 1,000 keys are listed both ways and deleted, with bounded concurrency', async () => {
    let [active, most] = [0, 0]
    const options = optionsFor({ concurrency: 16 })
    const store = intercepted(options, (_, send) => ((most = Math.max(most, ++active)), send().finally(() => active--)))
    const all = puts(1100)
    const keys = all.map(({ key }) => key)
    await Promise.all([
      store.batch(all.slice(0, 1050)),
      ...all.slice(1050).map(({ key, value }) => store.put(key, value)),
    ])
    expect(most).toBe(16)
    expect(await store.queryKeys().toArray()).toEqual(keys)
    expect(await store.queryKeys({ reverse: true }).toArray()).toEqual(keys.toReversed())
    expect(await store.query({ gt: keys[900], limit: 150 }).toArray()).toEqual(
      all.slice(901, 1051).map(({ key, value }) => ({ key, value })),
    )
    expect(await diskUsage(store)).toBe(1100 * 7 + 'cairnstore format 1\n'.length)
    await store.batch(keys.slice(1).map((key) => ({ type: 'delete', key })))
    expect(await store.queryKeys().toArray()).toEqual([keys[0]])
  })

  test('keys of every length stay distinct and in order, within any bounds', async () => {
    const store = storeWith(optionsFor({ prefix: `${freshName()}/a b+日` }))
    const { maxKeyBytes } = store.traits
    const stems = [1, 118, 119, 120, 239, 240, maxKeyBytes - 4].map((length) => '/'.padEnd(length, 'k'))
    const keys = stems.flatMap((stem) =>
      ['\0', '.', '//c', '/..', 'K', 'k', 'k/b', 'kl', '😀'].map((end) => stem + end),
    )
    const sorted = [...new Set(keys)].sort(compareKeys)
    await store.batch(keys.map((key) => put(key)))
    expect(Object.entries(await contents(store))).toEqual(sorted.map((key) => [key, key]))
    await expect(store.put('/'.padEnd(maxKeyBytes + 1, 'k'), bytes(''))).rejects.toMatchObject({ code: 'ERR_LIMIT' })

    const bound = fc.tuple(
      fc.constantFrom('', ...stems, ...sorted),
      fc.constantFrom('', '\0', '/', '0', 'k'.repeat(600)),
    )
    const property = fc.asyncProperty(bound, bound, fc.integer({ min: 1, max: 70 }), async (low, high, limit) => {
      const [gte, lt] = [low.join(''), high.join('')].sort(compareKeys)
      const within = sorted.filter((key) => compareKeys(key, gte) >= 0 && compareKeys(key, lt) < 0)
      expect(await store.queryKeys({ gte, lt, limit }).toArray()).toEqual(within.slice(0, limit))
    })
    await fc.assert(property, { seed: 1, numRuns: 200 })
  })

  test('a listing goes on from page to page among long keys', async () => {
    const store = intercepted(optionsFor(), (input, send, command) => {
      if (command === 'ListObjectsV2Command') input.MaxKeys = 2
      return send()
    })
    const stems = [119, 120, 240, 361].map((length) => '/'.padEnd(length, 'k'))
    const keys = stems.flatMap((stem) => ['a', 'ab', 'ac', 'kb', 'l', 'lm'].map((end) => stem + end)).sort(compareKeys)
    await store.batch(keys.map((key) => put(key)))
    expect(await store.queryKeys().toArray()).toEqual(keys)
    expect(await store.queryKeys({ reverse: true }).toArray()).toEqual(keys.toReversed())
  })
})

describe('the prefix', () => {
  test.each(['photo.jpg', 'format', 'data/2f61'])(
    "one that holds someone else's %s is refused untouched",
    async (name) => {
      const options = optionsFor()
      await upload(`${options.prefix}/${name}`, 'theirs')
      const before = await list(options.prefix)
      const error = await failure(storeWith(options).put('/a', bytes('mine')))
      expect(error).toMatchObject({ code: 'ERR_INVALID_ARGUMENT', message: expect.stringContaining('is not a store') })
      expect(await list(options.prefix)).toEqual(before)
    },
  )

  test('the sample of format 1 is read whole, and a later format is refused', async () => {
    for (const [name, { body, metadata }] of Object.entries(sample)) await upload(`sample/${name}`, body, metadata)
    const options = optionsFor({ prefix: '/sample/' })
    const store = storeWith(options)
    expect(await contents(store)).toEqual({ '/empty': '', ['/'.padEnd(130, 'k')]: 'long', '/users/1': 'Ada' })
    await scrub(store)
    await upload('sample/format', 'cairnstore format 2\n')
    await expect(store.check()).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    await expect(storeWith(options).open()).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    await upload('sample/format', 'something else')
    await expect(check(store)).rejects.toThrow('sample/format')
  })

  test('is not taken with createIfMissing: false, and is taken once by racing opens', async () => {
    const options = optionsFor()
    await upload(`${options.prefix}-neighbour/a`, 'theirs')
    await expect(storeWith(options).open({ createIfMissing: false })).rejects.toThrow('does not exist')
    expect(await list(`${options.prefix}/`)).toEqual([])
    await Promise.all(puts(6).map(({ key, value }) => storeWith(options).put(key, value)))
    expect(await storeWith(options).queryKeys().toArray()).toHaveLength(6)
  })

  test('a missing bucket is named, and a wrong key is not', async () => {
    await expect(storeWith(optionsFor({ bucket: 'missing' })).open()).rejects.toThrow('the bucket does not exist')
    for (const wrong of [{ secretAccessKey: 'mistyped-secret' }, { accessKeyId: 'MISTYPEDID' }]) {
      const credentials = { ...server.clientConfig.credentials, ...wrong }
      const store = storeWith(optionsFor({ clientConfig: { ...server.clientConfig, credentials } }))
      const error = await failure(check(store))
      expect(error).toMatchObject({ code: 'ERR_IO', transient: false })
      expect(inspect([error, store], { depth: null, showHidden: true })).not.toMatch(/mistyped|loopback-?only/i)
    }
  })
})

describe('scrub and gc', () => {
  test('a changed object is never read, scrub names its key, and a put or a salvage repairs it', async () => {
    const options = optionsFor()
    const store = closing(new MountDatastore({ '/blocks': new S3Datastore(options) }))
    await store.batch(['a', 'b', 'c', 'd'].map((name) => put(`/blocks/${name}`, name)))
    const { Metadata } = await newClient().headObject({ Bucket: server.bucket, Key: nameOf(options, '/a') })
    await upload(nameOf(options, '/a'), 'changed', Metadata)
    await upload(nameOf(options, '/b'), 'a', Metadata)
    await upload(nameOf(options, '/c'), 'c')
    await upload(`${options.prefix}/data/.DS_Store`, 'theirs')
    for (const name of 'abc') await expect(store.get(`/blocks/${name}`)).rejects.toMatchObject({ code: 'ERR_CORRUPT' })

    const before = await list(options.prefix)
    const { findings } = await scrub(store, { dryRun: true, salvage: true })
    expect(findings.map(({ key }) => key)).toEqual(['/blocks/a', '/blocks/b', '/blocks/c'])
    expect(await list(options.prefix)).toEqual(before)
    await store.batch([put('/blocks/b', 'b'), put('/blocks/c', 'c')])
    await expect(scrub(store)).rejects.toThrow('"/blocks/a"')

    const report = await scrub(store, { salvage: true })
    expect(report.findings).toMatchObject([{ key: '/blocks/a', repaired: true }])
    expect(report.ran[0].result.notes).toEqual([expect.stringContaining('.DS_Store')])
    expect(await download(report.findings[0].file)).toBe('changed')
    await gc(store)
    expect(await contents(store)).toEqual({ '/blocks/b': 'b', '/blocks/c': 'c', '/blocks/d': 'd' })
    expect(await download(`${options.prefix}/data/.DS_Store`)).toBe('theirs')
  })

  test("scrub names the key of a byte flipped on the server's disk", async () => {
    const store = storeWith()
    const value = randomBytes(5000)
    await store.batch([put('/a'), { type: 'put', key: '/flipped', value }, put('/z')])
    const volumes = readdirSync(server.dataFolder).filter((name) => name.endsWith('.dat'))
    const path = volumes.map((name) => join(server.dataFolder, name)).find((each) => readFileSync(each).includes(value))
    const file = openSync(path, 'r+')
    writeSync(file, Buffer.of(value[100] ^ 1), 0, 1, readFileSync(path).indexOf(value) + 100)
    closeSync(file)
    const { report } = await failure(scrub(store))
    expect(report.findings).toMatchObject([{ key: '/flipped', repaired: false }])
    await store.put('/flipped', value)
    await scrub(store)
  })

  test('a salvage through an access point names its source as access points ask', async () => {
    const bucket = 'arn:aws:s3:us-east-1:000000000000:accesspoint/dummy'
    const options = optionsFor({ bucket, prefix: `${freshName()}/a b+日` })
    // Stands in for the access point. The client is left with the plain bucket, and so with the loopback address.
    const store = intercepted(options, (input, send) => {
      input.Bucket = server.bucket
      if (input.CopySource) {
        expect(decodeURIComponent(input.CopySource)).toBe(`${bucket}/object/${nameOf(options, '/a')}`)
        input.CopySource = input.CopySource.replace(/^.*?\/object\//, `${server.bucket}/`)
      }
      return send()
    })
    await store.open()
    await upload(nameOf(options, '/a'), 'changed')
    const { findings } = await store.scrub({ salvage: true })
    expect(findings).toMatchObject([{ key: '/a', repaired: true }])
    expect(await download(findings[0].file)).toBe('changed')
  })

  testAbandonedUploads(server)
})

describe('the lease', () => {
  const isLease = (input, command) => command === 'PutObjectCommand' && input.Key.endsWith('/lease')

  /** Starts a scrub that stays in its listing until `finish`. */
  async function startSlowScrub(options, around = (_input, send, _command) => send()) {
    const [inside, finished] = [latch(), latch()]
    let holding = false
    const store = intercepted(options, async (input, send, command) => {
      if (holding && command === 'ListObjectsV2Command') await (inside.open(), finished.opened)
      return around(input, send, command)
    })
    await store.put('/a', bytes('1'))
    onTestFinished(finished.open)
    holding = true
    const read = []
    const outcome = store.scrub({ onProgress: ({ done }) => read.push(done) }).catch((error) => error)
    await inside.opened
    return { finish: () => (finished.open(), outcome), read }
  }

  test('four processes that write and run gc lose nothing, and their jobs never overlap', async () => {
    const options = optionsFor({ leaseMs: 10_000 })
    await shareAmongFour(storeWith(options), { ...options, writes: 50 })
  })

  test('of a killed holder runs out', async () => {
    const options = optionsFor({ leaseMs: 4000 })
    await outliveKilledHolder(storeWith(options), options)
  })

  test('is kept for longer than its time by a live holder, also if an answer is lost', async () => {
    const options = optionsFor({ leaseMs: 4000 })
    const renewed = latch()
    let writes = 0
    const first = await startSlowScrub(options, async (input, send, command) => {
      const answer = await send()
      if (isLease(input, command) && ++writes === 2) throw new Error('The answer was lost.')
      if (writes === 9) renewed.open()
      return answer
    })
    let started = false
    const second = gc(storeWith(options), { onProgress: () => (started = true) })
    await renewed.opened
    expect(started).toBe(false)
    expect(await first.finish()).toEqual({ findings: [] })
    await second
  })

  test('that cannot be renewed stops its job before the next one starts', async () => {
    const options = optionsFor({ leaseMs: 3000 })
    let cutOff = false
    const first = await startSlowScrub(options, (input, send, command) =>
      cutOff && isLease(input, command) ? Promise.reject(new Error('Cut off.')) : send(),
    )
    cutOff = true
    await gc(storeWith({ ...options, leaseMs: 30_000 }))
    expect(await first.finish()).toMatchObject({
      code: 'ERR_LOCKED',
      message: expect.stringContaining('lost its lease'),
    })
    expect(first.read).toEqual([])
  })

  /** Has the server answer 412 to the writes of the lease that `refuses` picks. */
  const refusing = (refuses) => (input, send, command) => {
    if (isLease(input, command) && refuses(input)) {
      delete input.IfNoneMatch
      input.IfMatch = '"another"'
    }
    return send()
  }
  const soon = () => ({ signal: AbortSignal.timeout(20_000) })

  test('is renewed, released and taken again on a server that refuses a quoted ETag', async () => {
    const options = optionsFor({ leaseMs: 6000 })
    const lease = () => download(`${options.prefix}/lease`)
    const asCeph = refusing(({ IfMatch }) => IfMatch?.startsWith('"'))
    const first = await startSlowScrub(options, asCeph)
    const taken = await lease()
    await expect.poll(lease, { timeout: 20_000 }).not.toBe(taken)
    expect(await first.finish()).toEqual({ findings: [] })
    expect(await lease()).toContain('for 0 ms')
    await intercepted(options, asCeph).gc(soon())
  })

  test.each(['IfMatch', 'IfNoneMatch'])('is refused on a server that fails every %s', async (condition) => {
    const options = optionsFor()
    const store = intercepted(
      options,
      refusing((input) => condition in input),
    )
    await store.open()
    if (condition === 'IfMatch') await gc(storeWith(options))
    await expect(store.gc(soon())).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
  })

  test('is refused on a server that ignores conditions', async () => {
    const store = intercepted(optionsFor(), (input, send) => (delete input.IfMatch, send()))
    await expect(store.gc()).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
    await gc(store, { dryRun: true })
  })
})
