import { cpSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { expect, test } from 'vitest'
import { blocksOf, root } from '../support/docs.js'
import { tempFolder } from '../support/folders.js'
import { copyOfProject, env, install, manifest, run, tarball } from '../support/installing.js'

const ENTRIES = Object.keys(manifest.exports)
  .filter((name) => name !== './package.json')
  .map((name) => name.replace('.', 'cairnstore'))
const NEED_PEERS = ['ipfs', 'postgres', 's3', 'prometheus', 'opentelemetry'].map((name) => `cairnstore/${name}`)

/** An install from git builds the development dependencies, SQLite among them. */
const TIMEOUT = 30 * 60_000

const asDeveloped = (name) => `${name}@${manifest.devDependencies[name]}`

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

async function useCommand(app) {
  const cairnstore = (...args) => run(app, join(app, 'node_modules/.bin/cairnstore'), ...args)
  const folder = join(root, 'packages/core/src')
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())

  expect(await cairnstore('--version')).toBe(`${manifest.version}\n`)
  await cairnstore('init', 'repo')
  expect(await cairnstore('import', 'repo', folder, '--prefix', '/src')).toContain(`Imported ${files.length} files`)
  for (const job of ['check', 'scrub', 'gc']) {
    expect(JSON.parse(await cairnstore(job, 'repo', '--json'))).toMatchObject({
      ran: [{ type: 'level' }],
      findings: [],
    })
  }
  expect(await cairnstore('get', 'repo', '/src/errors.ts')).toBe(readFileSync(join(folder, 'errors.ts'), 'utf8'))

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
}

/** Compiles and runs a program that imports these entries, and that shows them to share one core. */
async function useLibrary(app, entries) {
  const compilerOptions = {
    strict: true,
    exactOptionalPropertyTypes: true,
    skipLibCheck: false,
    target: 'es2022',
    lib: ['es2022'],
    module: 'nodenext',
    types: ['node'],
  }
  writeFileSync(join(app, 'tsconfig.json'), JSON.stringify({ compilerOptions, files: ['app.ts'] }))
  const program = `
    ${entries.map((name, index) => `export * as entry${index} from '${name}'`).join('\n')}
    import { MountDatastore, type Report, scrub } from 'cairnstore'
    import { openStore } from 'cairnstore/config'

    await using store = await openStore('repo')
    const report: Report = await scrub(store)
    // @ts-expect-error The types are real, and not any.
    void (() => store.put('/key', 'text'))
    console.log(store instanceof MountDatastore, report.ran.length)`
  writeFileSync(join(app, 'app.ts'), program)
  await run(app, process.execPath, join(root, 'node_modules/typescript/bin/tsc'))
  expect(await run(app, process.execPath, 'app.js')).toBe('true 1\n')
}

test.each([
  ['a tarball', tarball],
  ['a git URL', gitUrl],
])(
  'installed from %s, the command works and a strict consumer compiles against every export',
  async (_, source) => {
    const app = tempFolder()
    writeFileSync(join(app, 'package.json'), '{ "type": "module" }')
    await install(app, await source(), asDeveloped('@types/node'))
    await useCommand(app)
    await useLibrary(
      app,
      ENTRIES.filter((name) => !NEED_PEERS.includes(name)),
    )

    await install(app, ...[...Object.keys(manifest.peerDependencies), '@types/pg'].map(asDeveloped))
    await useLibrary(app, ENTRIES)
  },
  TIMEOUT,
)

test(
  'TypeScript 5 with --module commonjs finds the real types of every export, and what it writes runs',
  async () => {
    const app = tempFolder()
    writeFileSync(join(app, 'package.json'), '{}')
    const peers = [...Object.keys(manifest.peerDependencies), '@types/pg', '@types/node'].map(asDeveloped)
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
