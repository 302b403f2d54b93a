// What an operator meets on a small disk that is mounted for this process alone. All but the filling is done with the command.

import assert from 'node:assert/strict'
import { execFileSync, spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, readFileSync, readdirSync, rmSync, statSync, statfsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { restore } from 'cairnstore/backup'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { STACKS, keyOf, valueOf } from './stacks.js'

const [disk, elsewhere, scenario, stack] = process.argv.slice(2)
const { deletesAtZero, ...spec } = STACKS[stack]
const repo = join(disk, 'repo')
const [MAIN, WRITER] = ['../../../packages/cli/dist/main.js', 'writer.js'].map((path) =>
  fileURLToPath(new URL(path, import.meta.url)),
)

const attempt = (verb, ...args) => spawnSync(process.execPath, [MAIN, verb, repo, ...args], { maxBuffer: 1e8 })
function run(...args) {
  const { status, stdout, stderr } = attempt(...args)
  assert.equal(status, 0, `${args.join(' ')}: ${stderr}`)
  return stdout
}

/** How many keys were acknowledged, and what the writer said as it ended. */
async function write({ most = Infinity, killAfter = Infinity }) {
  const child = spawn(process.execPath, [WRITER, repo, String(most)])
  const seen = { count: 0, said: '' }
  child.stderr.on('data', (chunk) => (seen.said += chunk))
  child.stdout.on('data', (chunk) => {
    seen.count += chunk.toString().split('\n').length - 1
    if (seen.count >= killAfter) child.kill('SIGKILL')
  })
  const [, signal] = await once(child, 'close')
  return { ...seen, signal }
}

/** Reads the store by `get`, `ls` and a backup to another disk. A write that was cut short may be there too. */
async function checkHolds(count, ...flags) {
  assert.deepEqual(run('get', keyOf(count - 1), ...flags), valueOf(count - 1))
  const listed = new Set(
    run('ls', ...flags)
      .toString()
      .trim()
      .split('\n'),
  )
  assert.ok(listed.size <= count + 1)
  const file = join(elsewhere, 'backup')
  run('backup', file, ...flags)
  const copy = new MemoryDatastore()
  await restore(file, spec.store.type === 'journal' ? new JournalDatastore(copy) : copy)
  for (let index = 0; index < count; index++) {
    assert.ok(listed.has(keyOf(index)), `${keyOf(index)} is not listed`)
    assert.ok(valueOf(index).equals(await copy.get(keyOf(index))), `${keyOf(index)} is not in the backup`)
  }
}

/** The bytes and times of each file, bar those by which the engines' processes meet. */
function files() {
  return readdirSync(repo, { recursive: true })
    .filter((name) => statSync(join(repo, name)).isFile() && !/-(shm|lock)$/.test(name))
    .map((name) => [name, statSync(join(repo, name)).mtimeMs, readFileSync(join(repo, name))])
}

const SCENARIOS = {
  async filled() {
    // Twice, since the space must really have come back.
    for (const round of [1, 2]) {
      const { count, said } = await write({})
      assert.match(said, /is full/)
      assert.ok(count > 200, `only ${count} keys fitted in round ${round}`)
      await checkHolds(count)
      run('clear', '--prefix', '/notes')
      run('gc')
      run('put', '/notes/after', 'room')
      assert.equal(run('ls', '--prefix', '/blocks').toString().trim().split('\n').length >= Math.floor(count / 2), true)
      run('clear', '--prefix', '/')
      run('gc')
    }
  },

  async lastByte() {
    const { count } = await write({ most: 200 })
    const filler = join(disk, 'filler')
    assert.throws(() => writeFileSync(filler, Buffer.alloc(25e6)), { code: 'ENOSPC' })
    assert.equal(statfsSync(disk).bavail, 0)
    await checkHolds(count)
    assert.match(attempt('put', '/blocks/NEW', 'x').stderr.toString(), /full|no space/i)
    if (deletesAtZero) assert.equal(run('clear', '--prefix', '/blocks').toString(), 'Deleted 100 keys.\n')
    rmSync(filler)
    run('put', '/blocks/NEW', 'x')
    run('scrub')
    assert.equal(JSON.parse(run('du', '--json')).keys, deletesAtZero ? 101 : 201)
  },

  async killed() {
    const { count, signal } = await write({ killAfter: 150 })
    assert.equal(signal, 'SIGKILL')
    const before = files()
    const isSound = (...flags) => {
      // What an unfinished write leaves in a flatfs is a finding, which only a writer can repair.
      const { findings, ran } = JSON.parse(attempt('scrub', '--json', ...flags).stdout)
      assert.ok(ran.length > 0)
      assert.deepEqual(
        findings.filter(({ message }) => !/unfinished write/.test(message)),
        [],
      )
    }
    await checkHolds(count, '--read-only')
    isSound('--read-only')
    assert.deepEqual(files(), before)

    execFileSync('mount', ['-o', 'remount,bind,ro', disk])
    await checkHolds(count)
    isSound('--dry-run')
    assert.match(attempt('put', '/a', 'x').stderr.toString(), /read-only/i)
  },
}

mkdirSync(repo)
writeFileSync(join(repo, 'cairnstore.json'), JSON.stringify({ version: 1, ...spec }))
run('init')
await SCENARIOS[scenario]()
console.log('passed')
