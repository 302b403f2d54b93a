import { execFileSync } from 'node:child_process'
import { cpSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { CompressedDatastore } from 'cairnstore/compression'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { IndexingDatastore } from 'cairnstore/indexes'
import { MemoryDatastore } from 'cairnstore/level'
import { chromium } from 'playwright-core'
import { build, createLogger, preview } from 'vite'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { bytes, contents } from '../support/values.js'

// The functions given to `page.evaluate` run in Chromium, where browser/page.js has set this.
declare const library

const root = realpathSync(fileURLToPath(new URL('../..', import.meta.url)))
const project = mkdtempSync(join(tmpdir(), 'cairnstore-'))
const warnings = []
let modules, server, context, url

function launch() {
  const executablePath =
    process.env.CAIRNSTORE_CHROMIUM ?? execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim()
  return chromium.launchPersistentContext(join(project, 'profile'), { executablePath })
}

beforeAll(async () => {
  // An app that has the built package installed, and no Vite configuration.
  cpSync(join(root, 'test/integration/browser'), project, { recursive: true })
  mkdirSync(join(project, 'node_modules'))
  symlinkSync(root, join(project, 'node_modules/cairnstore'))
  const keep = (message) => void warnings.push(message)
  const config = {
    root: project,
    configFile: false,
    logLevel: 'warn',
    customLogger: { ...createLogger('silent'), warn: keep, warnOnce: keep },
  }
  const { output } = await build(config)
  modules = output.flatMap((chunk) => chunk.moduleIds ?? [])
  server = await preview({ ...config, preview: { host: '127.0.0.1', port: 0 } })
  url = server.resolvedUrls.local[0]
  context = await launch()
}, 300_000)

afterAll(async () => {
  await context?.close()
  await server?.close()
  rmSync(project, { recursive: true })
})

async function openPage() {
  const page = await context.newPage()
  const uncaught = []
  page.on('pageerror', (error) => uncaught.push(error.stack))
  onTestFinished(async () => {
    await page.close()
    expect(uncaught).toEqual([])
  })
  await page.goto(url)
  return page
}

test('the bundle holds no Node module, and no package that an app would lack', async () => {
  expect(warnings.filter((warning) => /externalized|node:/.test(warning))).toEqual([])
  expect(modules.filter((id) => /browser-external|classic-level|node:/.test(id))).toEqual([])

  const { packages } = JSON.parse(readFileSync(join(root, 'package-lock.json'), 'utf8'))
  const bundled = new Set(
    modules.flatMap(
      (id) =>
        relative(root, id)
          .match(/^(node_modules\/(@[^/]+\/)?[^/]+\/?)+/)?.[0]
          .replace(/\/$/, '') ?? [],
    ),
  )
  expect(bundled).toContain('node_modules/browser-level')
  // These come with the optional peers of cairnstore/ipfs.
  const withPeers = /\/(interface-\w+|uint8arrays)$/
  expect([...bundled].filter((name) => packages[name].dev && !withPeers.test(name))).toEqual([])

  const page = await openPage()
  expect(await page.evaluate(() => [typeof Buffer, typeof process, typeof library])).toEqual([
    'undefined',
    'undefined',
    'object',
  ])
})

test.each(['level', 'wrapped memory', 'compressed and encrypted memory'])(
  'the conformance suite passes on %s',
  { timeout: 900_000 },
  async (name) => {
    const page = await openPage()
    const { passed, failures } = await page.evaluate(async (name) => {
      const { LevelDatastore, MeasureDatastore, MemoryDatastore, MountDatastore } = library
      const keys = [1, 2].map(() => crypto.getRandomValues(new Uint8Array(32)))
      const subject = {
        level: { create: ({ location }) => new LevelDatastore(location) },
        'wrapped memory': {
          create: () => new MemoryDatastore(),
          wrap: (child) => new MeasureDatastore(new MountDatastore({ '/': child })),
        },
        'compressed and encrypted memory': {
          create: () => new MemoryDatastore(),
          wrap: (child) => new library.CompressedDatastore(new library.EncryptedDatastore(child, { keys })),
          scale: 0.1,
        },
      }[name]
      const failures = []
      let passed = 0
      for (const each of library.conformanceCases(subject)) {
        try {
          if (!(await each.run()).skipped) passed++
        } catch (error) {
          failures.push(`${each.name}: ${error.message}`)
        }
      }
      return { passed, failures }
    }, name)
    expect(failures).toEqual([])
    expect(passed).toBeGreaterThan(50)
  },
)

test('an index is built over IndexedDB, kept up and looked up', async () => {
  const page = await openPage()
  const outcome = await page.evaluate(async () => {
    const { IndexingDatastore, LevelDatastore, json, lookup, typed } = library
    const level = new LevelDatastore('users')
    await typed(level, json).put('/users/1', { email: 'b' })
    const byEmail = { prefix: '/users', codec: 'json', fields: ['email'], unique: true }
    const users = typed(new IndexingDatastore(level, { byEmail }), json)
    await users.put('/users/2', { email: 'a' })
    const code = await users.put('/users/3', { email: 'b' }).catch((error) => error.code)
    return [code, ...(await lookup(users, 'byEmail').toArray()).map(({ key }) => key)]
  })
  expect(outcome).toEqual(['ERR_UNIQUE', '/users/2', '/users/1'])
})

test('a watcher follows a total and a hashed lookup over IndexedDB, through writes and expiry', async () => {
  const page = await openPage()
  const seen = await page.evaluate(async () => {
    const { ExpiringDatastore, IndexingDatastore, LevelDatastore, json, lookup, total, typed, watch } = library
    const byEmail = {
      prefix: '/',
      codec: 'json',
      fields: [{ path: 'email', ignoreCase: true }],
      hashed: true,
      totals: ['n'],
    }
    const users = typed(new IndexingDatastore(new ExpiringDatastore(new LevelDatastore('watched')), { byEmail }), json)
    const steps = [
      () => users.put('/1', { email: 'Ann', n: 0.1 }),
      () => users.put('/2', { email: 'ANN', n: 0.2 }),
      () => users.put('/1', { email: 'Ann', n: 0.1 }, { ttlMs: 50 }),
    ]
    const seen = []
    const look = async (tx) => [
      (await lookup(tx, 'byEmail', { equals: ['ann'] }).toArray()).length,
      (await total(tx, 'byEmail')).sums.n,
    ]
    for await (const result of watch(users, look)) {
      if (result.join() === seen.at(-1)) continue
      if (seen.push(result.join()) > steps.length) break
      setTimeout(steps[seen.length - 1], 10)
    }
    return seen
  })
  expect(seen).toEqual(['0,0', '1,0.1', '2,0.3', '1,0.2'])
})

test('a hashed index that Node wrote answers in a browser', async () => {
  const [memory, by] = [new MemoryDatastore(), { prefix: '/', codec: 'json', fields: ['name'], hashed: true }]
  await new IndexingDatastore(memory, { by }).put('/1', bytes('{"name":"日"}'))
  const page = await openPage()
  const found = await page.evaluate(
    async ([by, stored]) => {
      const child = new library.MemoryDatastore()
      for (const [key, value] of Object.entries(stored)) await child.put(key, library.bytes(value))
      return (await library.lookup(new library.IndexingDatastore(child, { by }), 'by', { equals: ['日'] }).toArray())
        .length
    },
    [by, await contents(memory)],
  )
  expect(found).toBe(1)
})

test('a browser reads, scrubs and rotates what Node compressed and encrypted, and Node reads that', async () => {
  let memory = new MemoryDatastore()
  const stackWith = (...fills) =>
    new CompressedDatastore(new EncryptedDatastore(memory, { keys: fills.map((fill) => Buffer.alloc(32, fill)) }))
  const long = 'from Node '.repeat(1000)
  await stackWith(1).put('/long', bytes(long))
  await stackWith(1).put('/short', bytes('日'))
  const given = (await memory.query().toArray()).map(({ key, value }) => [key, [...value]])

  const page = await openPage()
  const { stored, ...outcome } = await page.evaluate(async (entries) => {
    const { CompressedDatastore, EncryptedDatastore, LevelDatastore, bytes, gc, scrub, text } = library
    const level = new LevelDatastore('secrets')
    for (const [key, value] of entries) await level.put(key, Uint8Array.from(value))
    const keys = [2, 1].map((fill) => new Uint8Array(32).fill(fill))
    const store = new CompressedDatastore(new EncryptedDatastore(level, { keys }))
    await store.put('/new', bytes('from Chromium '.repeat(1000)))
    const verdict = (await gc(store)).ran[0].result.notes.at(-1)
    const stored = (await level.query().toArray()).map(({ key, value }) => [key, [...value]])
    await level.put('/moved', await level.get('/short'))
    const damaged = await scrub(store).catch(({ report }) => report.findings.map(({ key }) => key))
    return { stored, verdict, damaged: [...new Set(damaged)], read: text(await store.get('/long')) }
  }, given)
  expect(outcome).toEqual({ verdict: expect.stringMatching(/^No value/), damaged: ['/moved'], read: long })

  memory = new MemoryDatastore()
  for (const [key, value] of stored) await memory.put(key, Uint8Array.from(value))
  expect(stored.filter(([, value]) => value.length > 200)).toEqual([])
  expect(await contents(stackWith(2))).toEqual({ '/long': long, '/short': '日', '/new': 'from Chromium '.repeat(1000) })
})

test('encryption names what it lacks on a page without Web Crypto', async () => {
  const page = await openPage()
  const refusal = page.evaluate(() => {
    // Browsers leave it out on plain HTTP, but never on loopback.
    Object.defineProperty(crypto, 'subtle', { value: undefined })
    new library.EncryptedDatastore(new library.MemoryDatastore(), { keys: [new Uint8Array(32)] })
  })
  await expect(refusal).rejects.toThrow(/needs Web Crypto.*HTTPS/)
})

test('data survives a reload without a close, and a restart of the browser', async () => {
  const read = () =>
    new library.LevelDatastore('notes')
      .query()
      .toArray()
      .then((entries) => entries.map(({ key, value }) => [key, library.text(value)]))
  const written = [
    ['/a/日', 'sun'],
    ['/a/～', ''],
    ['/a/😀', 'smile'],
  ]
  const page = await openPage()
  await page.evaluate(async (entries) => {
    const store = new library.LevelDatastore('notes')
    await store.put('/gone', library.bytes('soon'))
    for (const [key, value] of entries) await store.put(key, library.bytes(value))
    await store.delete('/gone')
  }, written)
  await page.reload()
  expect(await page.evaluate(read)).toEqual(written)

  await context.close()
  context = await launch()
  expect(await (await openPage()).evaluate(read)).toEqual(written)
})

test('a second tab is locked out until the first has closed the store', async () => {
  const [first, second] = [await openPage(), await openPage()]
  const open = () =>
    (globalThis.store = new library.LevelDatastore('shared')).open().then(
      () => 'open',
      (error) => error.code,
    )
  expect(await first.evaluate(open)).toBe('open')
  expect(await second.evaluate(open)).toBe('ERR_LOCKED')
  await first.evaluate(() => globalThis.store.close())
  expect(await second.evaluate(open)).toBe('open')
})

test('createIfMissing: false creates nothing, and holds no lock afterwards', async () => {
  const page = await openPage()
  const seen = await page.evaluate(async () => {
    const store = new library.LevelDatastore('missing')
    const code = await store.open({ createIfMissing: false }).catch((error) => error.code)
    const created = (await indexedDB.databases()).some(({ name }) => name.includes('missing'))
    await store.open()
    await store.close()
    await store.open({ createIfMissing: false })
    return { code, created }
  })
  expect(seen).toEqual({ code: 'ERR_INVALID_ARGUMENT', created: false })
})

test('a page without Web Locks is told why', async () => {
  const page = await openPage()
  const message = await page.evaluate(() => {
    delete Navigator.prototype.locks
    return new library.LevelDatastore('insecure').open().catch((error) => `${error.code} ${error.message}`)
  })
  expect(message).toMatch(/^ERR_UNSUPPORTED .* HTTPS/)
})

test('a scan of large values holds few at a time', async () => {
  const page = await openPage()
  const sizes = await page.evaluate(async () => {
    const store = new library.LevelDatastore('large')
    for (let index = 0; index < 12; index++) await store.put(`/${index}`, new Uint8Array(300_000))
    const sizes = []
    for await (const chunk of store.scan({})) sizes.push(chunk.length)
    return sizes
  })
  expect(sizes).toEqual([4, 1, 1, 1, 1, 1, 1, 1, 1])
})

test('a job that passes its options on has the store to itself, and traffic follows it', async () => {
  const page = await openPage()
  const events = await page.evaluate(async () => {
    const { LevelDatastore, MeasureDatastore, WrappingDatastore, bytes, gc, text } = library
    const events = []
    let traffic
    class Sweeper extends WrappingDatastore {
      async gc(options) {
        traffic = store.put('/tmp/1', bytes('new')).then(() => events.push('put'))
        for (const key of await this.queryKeys({ prefix: '/tmp' }, options).toArray()) await this.delete(key, options)
        events.push(`swept, leaving ${text(await this.get('/tmp/1', options))}`)
        return { freedBytes: 3 }
      }
    }
    const store = new MeasureDatastore(new Sweeper(new LevelDatastore('jobs')))
    await store.put('/tmp/1', bytes('old'))
    const { freedBytes } = await gc(store)
    await traffic
    return [...events, freedBytes, text(await store.get('/tmp/1'))]
  })
  expect(events).toEqual(['swept, leaving undefined', 'put', 3, 'new'])
})

test('a scheduled scrub finds a damaged block with the hashes of the browser', async () => {
  const page = await openPage()
  const key = '/CIQCZ4SNXJP3BIYOE3UDWKWFXHRJ4GYWDZOB7J2CLZZQIM3CSOFZQJA' // The sha2-256 of "hello"
  const seen = await page.evaluate(async (key) => {
    const { ContentAddressedDatastore, LevelDatastore, bytes, scheduleMaintenance, text } = library
    const backEnd = new LevelDatastore('blocks')
    const store = new ContentAddressedDatastore(backEnd)
    await store.put(key, bytes('hello'))
    const whole = text(await store.get(key))
    await backEnd.put(key, bytes('jello'))
    const run = await new Promise((onResult) => scheduleMaintenance(store, { scrubEveryMs: 1, onResult }))
    await store.close()
    return [whole, run.ok, run.report.findings[0].key]
  }, key)
  expect(seen).toEqual(['hello', false, key])
})
