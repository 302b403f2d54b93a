// Runs the tests of the peer dependencies on the lowest version that each range admits, and then on the lowest of its next
// major. It needs a build and the servers, and it replaces packages in node_modules: run `npm ci` afterwards.
import { execFileSync } from 'node:child_process'
import { existsSync, readFileSync, renameSync } from 'node:fs'

/** Filters of test files, for vitest. */
const IPFS_TESTS = ['packages/ipfs/', 'test/integration/ipfs-suites', 'test/integration/js-stores-files']
const TESTS = {
  '@aws-sdk/client-s3': ['packages/s3/', 'test/integration/s3', 'test/integration/scaling-out'],
  '@opentelemetry/api': ['packages/monitoring/'],
  'better-sqlite3': ['packages/embedded/'],
  'interface-blockstore': IPFS_TESTS,
  'interface-datastore': IPFS_TESTS,
  'interface-store': IPFS_TESTS,
  lmdb: ['packages/embedded/'],
  pg: ['packages/postgres/', 'test/integration/postgres', 'test/integration/scaling-out'],
  'prom-client': ['packages/monitoring/'],
  unstorage: ['packages/bridges/', 'test/formats/unstorage', 'test/integration/unstorage'],
}

process.chdir(import.meta.dirname + '/..')
const manifestIn = (folder) => JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'))
const run = (program, ...args) => execFileSync(program, args, { stdio: 'inherit' })

const peers = Object.entries(manifestIn('.').peerDependencies).map(([name, range]) => {
  const versions = range.split(' || ').map((each) => /^\^(\d+\.\d+\.\d+\S*)$/.exec(each)?.[1])
  if (versions.includes(undefined))
    throw new Error(`The peer range of ${name} is ${range}. Write it in full, as ^1.2.3.`)
  if (!TESTS[name]) throw new Error(`No tests are listed for the peer ${name}. Add them to TESTS.`)
  return { name, versions }
})

const versionOf = (name) => existsSync(`node_modules/${name}`) && manifestIn(`node_modules/${name}`).version

/** Installs these versions, and runs the tests of those that were not there already. */
function tryWith(wanted) {
  const changed = wanted.filter(({ name, version }) => versionOf(name) !== version)
  // npm installs it anew even at the same version, and it takes minutes to compile.
  const [addon, keptAddon] = ['node_modules/better-sqlite3/build', 'node_modules/.better-sqlite3-build']
  const compiled = existsSync(addon) && versionOf('better-sqlite3')
  if (compiled) renameSync(addon, keptAddon)

  // npm installs no optional peer as such. It is forced, since tools that only the tests use ask for newer peers.
  const flags = ['--save-dev', '--no-save', '--force', '--ignore-scripts', '--no-audit', '--loglevel=error']
  run('npm', 'install', ...flags, ...wanted.map(({ name, version }) => `${name}@${version}`))
  for (const { name, version } of wanted) {
    if (versionOf(name) !== version)
      throw new Error(`npm was asked for ${name}@${version}, and installed ${versionOf(name)}.`)
    console.log(`${name}@${version}`)
  }
  // It has no prebuilt addon in the registry.
  if (compiled === versionOf('better-sqlite3')) renameSync(keptAddon, addon)
  else run('npm', 'rebuild', 'better-sqlite3')
  run('npx', 'vitest', 'run', ...new Set(changed.flatMap(({ name }) => TESTS[name])), ...process.argv.slice(2))
}

tryWith(peers.map(({ name, versions: [version] }) => ({ name, version })))
// better-sqlite3 13 does not run on Node 20. The test of installing on Node 24 has it.
tryWith(peers.map(({ name, versions }) => ({ name, version: versions.at(name === 'better-sqlite3' ? 0 : -1) })))
