// Runs the tests of the peer dependencies on the lowest version that each range admits. It needs a build and the
// servers, and it replaces packages in node_modules: run `npm ci` afterwards.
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
  const lowest = /^\^(\d+\.\d+\.\d+)$/.exec(range)?.[1]
  if (!lowest) throw new Error(`The peer range of ${name} is ${range}. Write it in full, as ^1.2.3.`)
  if (!TESTS[name]) throw new Error(`No tests are listed for the peer ${name}. Add them to TESTS.`)
  return { name, lowest, spec: `${name}@${lowest}` }
})

// npm installs it anew even at the same version, and it takes minutes to compile.
const [addon, keptAddon] = ['node_modules/better-sqlite3/build', 'node_modules/.better-sqlite3-build']
const compiled = existsSync(addon) && manifestIn('node_modules/better-sqlite3').version
if (compiled) renameSync(addon, keptAddon)

// Forced, since tools that only the tests use ask for newer peers. Without scripts, no addon is compiled again.
run(
  'npm',
  'install',
  // npm installs no optional peer as such.
  '--save-dev',
  '--no-save',
  '--force',
  '--ignore-scripts',
  '--no-audit',
  '--loglevel=error',
  ...peers.map(({ spec }) => spec),
)
for (const { name, lowest, spec } of peers) {
  const { version } = manifestIn(`node_modules/${name}`)
  if (version !== lowest) throw new Error(`npm was asked for ${spec}, and installed ${version}.`)
  console.log(spec)
}
// It has no prebuilt addon in the registry.
if (compiled === manifestIn('node_modules/better-sqlite3').version) renameSync(keptAddon, addon)
else run('npm', 'rebuild', 'better-sqlite3')
run('npx', 'vitest', 'run', ...new Set(peers.flatMap(({ name }) => TESTS[name])), ...process.argv.slice(2))
