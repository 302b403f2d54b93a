import { execFile } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'

const root = fileURLToPath(new URL('../..', import.meta.url))
const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'))
const ENTRIES = Object.keys(manifest.exports)
  .filter((name) => name !== './package.json')
  .map((name) => name.replace('.', 'cairnstore'))
const NEED_PEERS = ['ipfs', 'postgres', 's3', 'prometheus', 'opentelemetry'].map((name) => `cairnstore/${name}`)

/** An install from git builds the development dependencies, SQLite among them. */
const TIMEOUT = 30 * 60_000

// `npm run` tells its children where this project is, and the installs must not hear of it.
const env = Object.fromEntries(
  Object.entries(process.env).filter(([name]) => !/^npm_(config_(local_)?prefix|package_|lifecycle_)/.test(name)),
)

async function run(cwd, program, ...args) {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env, maxBuffer: 2 ** 26 }).catch((error) => {
    throw new Error(`${program} ${args.join(' ')} failed:\n${error.stdout}${error.stderr}`)
  })
  return stdout
}

const install = (app, ...packages) =>
  run(app, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...packages)
const asDeveloped = (name) => `${name}@${manifest.devDependencies[name]}`

/** The project's files in a folder of their own, so that nothing is built under the feet of other tests. */
async function copyOfProject() {
  const copy = tempFolder()
  const names = await run(root, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard')
  for (const name of names.split('\0')) {
    if (name && existsSync(join(root, name))) cpSync(join(root, name), join(copy, name))
  }
  return copy
}

async function tarball() {
  const copy = await copyOfProject()
  for (const entry of readdirSync(join(root, 'packages'), { withFileTypes: true })) {
    const dist = join('packages', entry.name, 'dist')
    if (entry.isDirectory()) cpSync(join(root, dist), join(copy, dist), { recursive: true })
  }
  // The build is there already. The install from git is what tests `prepare`.
  writeFileSync(join(copy, 'package.json'), JSON.stringify({ ...manifest, scripts: {} }))
  return join(copy, (await run(copy, 'npm', 'pack', '--silent')).trim())
}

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
