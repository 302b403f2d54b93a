// Kills, power cuts, failed syncs, full disks, damaged files, a soak, sharing and blobs, on the built package. docs/reference/testing.md says
// what each part proves.

import { execFile } from 'node:child_process'
import { mkdtemp, rm } from 'node:fs/promises'
import { availableParallelism, tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { Argument, Command, InvalidArgumentError, Option } from 'commander'
import PQueue from 'p-queue'
import { DISK_BYTES } from './full-disk.js'

/** For each part and stack: how many tasks, and how many trials in each. A short run has one task of `short` trials. */
const PLAN = {
  kills: {
    each: 25,
    short: 6,
    tasks: {
      ...{ level: 16, flatfs: 10, 'level+flatfs': 5, 'flatfs+level': 4, 'level+level': 5 },
      ...{ sqlite: 40, lmdb: 40, 'sqlite+lmdb': 4 },
    },
  },
  'power-cuts': {
    each: 20,
    short: 6,
    tasks: { level: 5, flatfs: 5, sqlite: 5, lmdb: 5, journal: 5, 'level+flatfs': 5, 'level+level': 5 },
  },
  'failed-syncs': { each: 10, short: 3, tasks: { level: 2, flatfs: 2, sqlite: 2, lmdb: 2 } },
  faults: {
    each: 50,
    short: 25,
    tasks: { level: 20, 'level+flatfs': 7, 'flatfs+level': 7, 'level+level': 6, 'sqlite+lmdb': 3, 'lmdb+sqlite': 3 },
  },
  flips: { each: 50, short: 25, tasks: { sqlite: 20, lmdb: 20 } },
  'full-disk': {
    each: 5,
    short: 3,
    tasks: { level: 7, flatfs: 5, 'level+flatfs': 3, 'flatfs+level': 2, 'level+level': 3, sqlite: 20, lmdb: 20 },
  },
  races: { each: 10_000, short: 500, tasks: { sqlite: 1, lmdb: 1 } },
  soak: { each: 1_000_000, short: 50_000, tasks: { level: 1 } },
  takeovers: { each: 50, short: 4, tasks: { mount: 2, journal: 2 } },
  guests: { each: 24, short: 8, tasks: { mount: 1, journal: 1 } },
  increments: { each: 10_000, short: 500, tasks: { mount: 1 } },
  'blob-kills': { each: 50, short: 5, tasks: { level: 2, flatfs: 2, sqlite: 2, lmdb: 2 } },
  'blob-cuts': { each: 25, short: 5, tasks: { level: 2, flatfs: 2 } },
}
const STACKS = [...new Set(Object.values(PLAN).flatMap(({ tasks }) => Object.keys(tasks)))]
const TASK = fileURLToPath(new URL('task.js', import.meta.url))
const TASK_TIMEOUT_MS = 600_000
const SOAK_TIMEOUT_MS = 3_600_000
/** The mounts are seen by the task alone, and end with it. */
const MOUNT_AND_RUN = `
  for disk in "$0/disk-0" "$0/disk-1"; do
    mkdir "$disk" && mount -t tmpfs -o size=${DISK_BYTES} tmpfs "$disk" || exit
  done
  exec "$@"`
/** By the kind of disk that a part runs on. */
const NEEDS = {
  'full-disk': 'This part needs Linux, and leave to mount a tmpfs under unshare.',
  'power-cuts': 'This part needs Linux 6.5, root, loop devices and mkfs.ext4.',
}

const command = new Command('torture')
  .addArgument(new Argument('[parts...]', 'default: all').choices(Object.keys(PLAN)))
  .option('--short', 'a few trials of each kind')
  .option('--seed <number>', 'the seed of the first task of each kind', wholeNumber, 1)
  .addOption(new Option('--stack <name>', 'only this one').choices(STACKS))
  .option('--tasks <number>', 'how many tasks of each kind', wholeNumber)
  .option('--parallel <number>', 'how many tasks at once', wholeNumber, availableParallelism())
  .parse()
const options = command.opts()

function wholeNumber(text) {
  if (!/^[1-9]\d{0,8}$/.test(text)) throw new InvalidArgumentError('It must be a whole number, 1 or more.')
  return Number(text)
}

function listTasks() {
  return (command.args.length > 0 ? command.args : Object.keys(PLAN)).flatMap((part) => {
    const { each, short, tasks } = PLAN[part]
    return Object.entries(tasks)
      .filter(([stack]) => stack === (options.stack ?? stack))
      .flatMap(([stack, length]) =>
        Array.from({ length: options.tasks ?? (options.short ? 1 : length) }, (_, index) => ({
          part,
          stack,
          seed: options.seed + index,
          count: options.short ? short : each,
        })),
      )
  })
}

/** The task's results. If its process fails, so does the task. */
async function runTask(task) {
  const location = await mkdtemp(join(tmpdir(), 'cairnstore-torture-'))
  const node = [process.execPath, TASK, JSON.stringify({ ...task, location })]
  const asRoot = process.getuid?.() === 0 ? [] : ['--map-root-user']
  const namespaces = {
    'full-disk': ['unshare', '--mount', ...asRoot, 'sh', '-c', MOUNT_AND_RUN, location],
    'power-cuts': ['setpriv', '--pdeathsig', 'KILL', 'unshare', '--mount'],
  }
  const kind = ['blob-cuts', 'failed-syncs'].includes(task.part) ? 'power-cuts' : task.part
  const [program, ...rest] = [...(namespaces[kind] ?? []), ...node]
  // No task makes a connection, and reading certificates would slow the start of a thousand processes.
  // A process that is killed cannot remove its temporary files, so they go where the task's own do.
  const env = { ...process.env, NODE_EXTRA_CA_CERTS: undefined, TMPDIR: location }
  const timeout = task.part === 'soak' ? SOAK_TIMEOUT_MS : TASK_TIMEOUT_MS
  const limits = { env, timeout, killSignal: 'SIGKILL', maxBuffer: 64 << 20 }
  const ended = await promisify(execFile)(program, rest, limits).catch((error) => error)
  await rm(location, { recursive: true, force: true })

  const results = ended.stdout
    .split('\n')
    .slice(0, -1)
    .map((line) => JSON.parse(line))
  if (!(ended instanceof Error)) return results
  const hint = NEEDS[kind] ?? ''
  return [...results, { failure: `The process ended with ${ended.signal ?? ended.code}.\n${ended.stderr}${hint}` }]
}

const tasks = listTasks()
if (tasks.length === 0) command.error(`These parts do not run on ${options.stack}.`)

const counts = new Map()
const totals = { passed: 0, failed: 0 }
const start = performance.now()
let finished = 0
async function runAndCount(task) {
  const { part, stack, seed } = task
  for (const { outcome = 'FAILED', times = 1, isNote, failure } of await runTask(task)) {
    const row = `${part.padEnd(13)}${stack.padEnd(14)}${outcome.padEnd(48)}`
    counts.set(row, (counts.get(row) ?? 0) + times)
    if (!isNote) totals[failure ? 'failed' : 'passed'] += times
    if (!failure) continue
    console.log(
      `FAILED: node test/torture/main.js ${part} --stack ${stack} --seed ${seed} --tasks 1${options.short ? ' --short' : ''}\n${failure}\n`,
    )
  }
  if (++finished % 10 === 0) console.error(`${finished} of ${tasks.length} tasks done`)
}
await new PQueue({ concurrency: options.parallel }).addAll(tasks.map((task) => () => runAndCount(task)))

console.log(`${'part'.padEnd(13)}${'stack'.padEnd(14)}${'outcome'.padEnd(48)}count`)
for (const row of [...counts.keys()].sort()) console.log(row + String(counts.get(row)).padStart(5))
console.log(`\nSeed ${options.seed}, ${Math.round((performance.now() - start) / 1000)} s`)
console.log(`${totals.passed} passed, ${totals.failed} failed`)
process.exitCode = totals.failed > 0 ? 1 : 0
