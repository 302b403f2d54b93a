import { cpSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { afterAll, expect, test } from 'vitest'
import { blocksOf, root, runExamples } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import {
  copyOfProject,
  env,
  envOf,
  install,
  manifest,
  node22,
  node24,
  run,
  runWith,
  tarball,
} from '../support/installing.js'
import { useRedis } from '../support/redis.js'

const ENTRIES = Object.keys(manifest.exports)
  .filter((name) => name !== './package.json')
  .map((name) => name.replace('.', 'cairnstore'))
/** The entries that import a peer, and its name in the error when it is missing. */
const IMPORT_PEERS = {
  'cairnstore/ipfs': /'interface-(store|datastore|blockstore)'/,
  'cairnstore/prometheus': /'prom-client'/,
  'cairnstore/opentelemetry': /'@opentelemetry\/api'/,
  'cairnstore/unstorage': /'unstorage'/,
}
/** The last two need theirs for their types, and name it when a store opens. */
const NEED_PEERS = [...Object.keys(IMPORT_PEERS), 'cairnstore/postgres', 'cairnstore/s3']

/** An install from git also fetches the development dependencies. */
const TIMEOUT = 30 * 60_000

const asDeveloped = (name) => `${name}@${manifest.devDependencies[name]}`
/** better-sqlite3 takes minutes to compile, and no import or type needs it. */
const PEERS = [...Object.keys(manifest.peerDependencies).filter((name) => name !== 'better-sqlite3'), '@types/pg']

async function gitUrl() {
  const copy = await copyOfProject()
  const settings = ['user.name=test', 'user.email=test@localhost', 'commit.gpgsign=false'].flatMap((each) => [
    '-c',
    each,
  ])
  await run(copy, 'git', 'init')
  await run(copy, 'git', 'add', '.')
  await run(copy, 'git', ...settings, 'commit', '--message', 'Install me')
  return `git+${pathToFileURL(copy)}`
}

const redis = await useRedis()
const projects = new Map()
afterAll(() => projects.forEach(({ app }) => rmSync(app, { recursive: true, force: true })))

/** An empty project with the package installed from that source. The tests that ask for the same source share it. */
async function projectWith(source) {
  if (!projects.has(source)) {
    const app = mkdtempSync(join(tmpdir(), 'cairnstore-'))
    writeFileSync(join(app, 'package.json'), '{ "type": "module" }')
    projects.set(source, { app, installed: source().then((spec) => install(app, spec, asDeveloped('@types/node'))) })
  }
  const { app, installed } = projects.get(source)
  await installed
  return app
}

async function useCommand(app) {
  const cairnstore = (...args) => run(app, join(app, 'node_modules/.bin/cairnstore'), ...args)
  const folder = join(root, 'packages/core/src')
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())

  expect(await cairnstore('--version')).toBe(`${manifest.version}\n`)
  await cairnstore('init', 'repo')
  expect(await cairnstore('import', 'repo', folder, '--prefix', '/src')).toContain(`Imported ${files.length} files`)
  for (const job of ['check', 'scrub', 'gc']) {
    expect(JSON.parse(await cairnstore(job, 'repo', '--json'))).toMatchObject({
      ran: [...(job === 'scrub' ? [{ type: 'checksum' }] : []), { type: 'level' }],
      findings: [],
    })
  }
  expect(await cairnstore('get', 'repo', '/src/index.ts')).toBe(readFileSync(join(folder, 'index.ts'), 'utf8'))

  // No optional peer is installed yet.
  const initWith = (name, store) => {
    mkdirSync(join(app, name))
    writeFileSync(join(app, name, 'cairnstore.json'), JSON.stringify({ version: 1, store }))
    return cairnstore('init', name)
  }
  await initWith('blocks', { type: 'content-addressed', child: { type: 'flatfs', path: 'blocks' } })
  Object.assign(env, { TEST_URL: 'postgres://127.0.0.1:1/none', TEST_KEY: 'dummy' })
  const postgres = { type: 'postgres', connectionStringEnv: 'TEST_URL', table: 't' }
  await expect(initWith('postgres', postgres)).rejects.toThrow(/npm install pg\b/)
  const keys = { accessKeyIdEnv: 'TEST_KEY', secretAccessKeyEnv: 'TEST_KEY' }
  const s3 = { type: 's3', bucket: 'none', region: 'none', endpoint: 'http://127.0.0.1:1', ...keys }
  await expect(initWith('s3', s3)).rejects.toThrow('npm install @aws-sdk/client-s3')
  await expect(cairnstore('init', 'lmdb', '--engine', 'lmdb')).rejects.toThrow('npm install lmdb')
  if (!process.getBuiltinModule?.('node:sqlite')) {
    await expect(cairnstore('init', 'sqlite', '--engine', 'sqlite')).rejects.toThrow('npm install better-sqlite3')
  }
  await useEngine(app, node22, 'sqlite')
}

async function useEngine(app, node, engine, ...flags) {
  const cairnstore = (...args) => run(app, node, ...flags, 'node_modules/.bin/cairnstore', ...args)
  await cairnstore('init', engine, '--engine', engine)
  await cairnstore('put', engine, '/key', 'value')
  expect(JSON.parse(await cairnstore('gc', engine, '--full', '--json'))).toMatchObject({ ran: [{ type: engine }] })
  expect(await cairnstore('get', engine, '/key')).toBe('value')
}

/** Compiles the program, and what it imports, to app.js. */
async function compile(folder, program, skipLibCheck = false) {
  const compilerOptions = {
    strict: true,
    exactOptionalPropertyTypes: true,
    skipLibCheck,
    target: 'es2022',
    lib: ['es2022'],
    module: 'nodenext',
    types: ['node'],
  }
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions, files: ['app.ts'] }))
  writeFileSync(join(folder, 'app.ts'), program)
  await run(folder, process.execPath, join(root, 'node_modules/typescript/bin/tsc'))
}

/** Compiles and runs a program that imports these entries, and that shows them to share one core. */
async function useLibrary(app, entries, skipLibCheck = false) {
  const program = `
    ${entries.map((name, index) => `export * as entry${index} from '${name}'`).join('\n')}
    import { MountDatastore, type Report, scrub } from 'cairnstore'
    import { openStore } from 'cairnstore/config'

    await using store = await openStore('repo')
    const report: Report = await scrub(store)
    // @ts-expect-error The types are real, and not any.
    void (() => store.put('/key', 'text'))
    console.log(store instanceof MountDatastore, report.ran.length)`
  await compile(app, program, skipLibCheck)
  expect(await run(app, process.execPath, 'app.js')).toBe('true 2\n')
}

test.each([
  ['a tarball', tarball],
  ['a git URL', gitUrl],
])(
  'installed from %s, the command and the guide work, and a strict consumer compiles against every export',
  async (_, source) => {
    const app = await projectWith(source)
    await useCommand(app)
    await runExamples('docs/guide.md', { app })
    await useLibrary(
      app,
      ENTRIES.filter((name) => !NEED_PEERS.includes(name)),
    )
    for (const [name, peer] of Object.entries(IMPORT_PEERS)) {
      await expect(run(app, process.execPath, '--eval', `import('${name}')`), name).rejects.toThrow(peer)
    }

    await install(app, ...PEERS.map(asDeveloped))
    // unstorage's own declarations import the client of each of its drivers, so no app can have them checked.
    await useLibrary(
      app,
      ENTRIES.filter((name) => name !== 'cairnstore/unstorage'),
    )
    await useLibrary(app, ['cairnstore/unstorage'], true)
    await useEngine(app, process.execPath, 'lmdb')
  },
  TIMEOUT,
)

test(
  'on Node 24 it installs beside better-sqlite3 13, runs the guide, and can use that driver',
  async () => {
    const [app, env] = [tempFolder(), envOf(node24)]
    expect(await runWith(env, app, 'node', '--version'), 'set CAIRNSTORE_NODE24 to its path').toMatch(/^v24/)
    writeFileSync(join(app, 'package.json'), '{ "type": "module" }')
    await runWith(env, app, 'npm', 'install', '--no-audit', '--engine-strict', 'better-sqlite3@13', await tarball())
    await runExamples('docs/guide.md', { app, env })
    await useEngine(app, node24, 'sqlite', '--no-experimental-sqlite')
  },
  TIMEOUT,
)

test(
  "an outside author's stores compile against the installed package, conform, and survive a backup",
  async () => {
    const folder = join(await projectWith(tarball), 'adapters')
    // SQLite takes minutes to compile. The links lie in a folder of their own, where npm does not look.
    mkdirSync(join(folder, 'node_modules/@types'), { recursive: true })
    for (const name of ['node_modules/better-sqlite3', 'node_modules/@types/better-sqlite3', 'node_modules/ioredis']) {
      symlinkSync(join(root, name), join(folder, name), 'junction')
    }
    for (const name of ['sharding', 'write-through', 'shared-sqlite', 'quota', 'redis']) {
      cpSync(join(root, `examples/${name}-datastore.ts`), join(folder, `${name}.ts`))
    }
    const program = `
      import { mkdtempSync } from 'node:fs'
      import { type Datastore, text, typed } from 'cairnstore'
      import { backup, restore } from 'cairnstore/backup'
      import { JournalDatastore } from 'cairnstore/journal'
      import { MemoryDatastore } from 'cairnstore/level'
      import { conformanceCases } from 'cairnstore/testing'
      import { QuotaDatastore } from './quota.js'
      import { RedisDatastore } from './redis.js'
      import { ShardingDatastore } from './sharding.js'
      import { SharedSqliteDatastore } from './shared-sqlite.js'
      import { WriteThroughDatastore } from './write-through.js'

      const stores: ((folder: string) => Datastore)[] = [
        () => new ShardingDatastore([1, 2, 3].map(() => new MemoryDatastore())),
        () => new WriteThroughDatastore(new MemoryDatastore(), 20_000),
        (folder) => new SharedSqliteDatastore(folder + '/store.db'),
        () => new JournalDatastore(new QuotaDatastore(new MemoryDatastore(), 1e9)),
        (folder) => new JournalDatastore(new RedisDatastore(folder.replace(/\\W/g, ''), ${JSON.stringify(redis)})),
      ]
      const results = []
      for (const create of stores) {
        const passed = new Set<string>()
        for (const { name, run } of conformanceCases({ create: ({ location }) => create(location), scale: 0.2 })) {
          if (!(await run()).skipped) passed.add(name.split(':')[0])
        }
        await using source = create(mkdtempSync('source-'))
        await using target = create(mkdtempSync('target-'))
        for (const value of 'abcdef') await typed(source, text).put(value, value)
        await backup(source, 'store.backup')
        await restore('store.backup', target)
        const restored = await typed(target, text).getMany([...'abcdef'])
        results.push({ type: target.traits.type, passed: [...passed], restored })
      }
      console.log(JSON.stringify(results))`
    await compile(folder, program)

    const passed = expect.arrayContaining(['keys', 'batches', 'queries', 'expect', 'snapshots', 'model'])
    const results = JSON.parse(await run(folder, process.execPath, 'app.js'))
    expect(results).toEqual(
      ['sharding', 'write-through', 'shared-sqlite', 'journal', 'journal'].map((type) => ({
        type,
        passed,
        restored: [...'abcdef'],
      })),
    )
    expect(results.at(-1).passed).toEqual(expect.arrayContaining(['deadlines', 'transactions', 'backups']))
  },
  TIMEOUT,
)

test(
  'TypeScript 5 with --module commonjs finds the real types of every export, and what it writes runs',
  async () => {
    const app = tempFolder()
    writeFileSync(join(app, 'package.json'), '{}')
    const peers = [...PEERS, '@types/node'].map(asDeveloped)
    await install(app, await tarball(), 'typescript@5', ...peers)
    const program = `
      ${ENTRIES.map((name, index) => `export * as entry${index} from '${name}'`).join('\n')}
      import { type Datastore, scrub } from 'cairnstore'
      import { LevelDatastore } from 'cairnstore/level'

      const store = new LevelDatastore('data')
      // @ts-expect-error What it inherits from another entry is real, and not any.
      void (() => store.put('/key', 'text'))
      void scrub(store satisfies Datastore).then(({ ran }) => console.log(ran.length)).finally(() => store.close())`
    writeFileSync(join(app, 'app.ts'), program)
    const flags = '--module commonjs --target es2022 --strict --esModuleInterop --skipLibCheck'.split(' ')
    await run(app, process.execPath, 'node_modules/typescript/bin/tsc', ...flags, 'app.ts')
    expect(await run(app, process.execPath, 'app.js')).toBe('1\n')
  },
  TIMEOUT,
)

test(
  "a bundle made by the manual's recipe runs beside the three addons alone",
  async () => {
    const [app, server] = [tempFolder(), tempFolder()]
    for (const folder of [app, server]) writeFileSync(join(folder, 'package.json'), '{}')
    await install(app, await tarball(), asDeveloped('esbuild'))
    const blocks = blocksOf('docs/platforms.md')
    writeFileSync(join(app, 'server.js'), blocks.find(({ flags }) => flags.includes('file=server.js')).code)
    const [recipe] = blocks.find(({ language }) => language === 'sh').code.split('\nnode ')
    await run(app, 'bash', '-ec', `PATH="$PWD/node_modules/.bin:$PATH"; ${recipe}`)

    const addons = [...recipe.matchAll(/--external:(\S+)/g)].map(([, name]) => `${name}@${manifest.dependencies[name]}`)
    await install(server, ...addons)
    cpSync(join(app, 'server.cjs'), join(server, 'server.cjs'))
    expect(await run(server, process.execPath, 'server.cjs')).toBe('hello\n')
  },
  TIMEOUT,
)
