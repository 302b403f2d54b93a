// One flipped byte in the file, or the log, of a store on SQLite or LMDB.

import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { cpSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { scrub } from 'cairnstore'
import { contains } from 'cairnstore/kit'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { REFUSED, refusal, same } from './comparing.js'
import { TARGETS, filesOf, flipByte } from './file-faults.js'
import { KEYS, historyOf, judgeReads, wasStored } from './flipped-store.js'
import { createStack, sidesOf } from './stacks.js'

const PROGRAM = fileURLToPath(new URL('flipped-store.js', import.meta.url))
const STATES = ['closed', 'killed', 'open']
const PAGE_BYTES = { sqlite: 4096, lmdb: 8192 }

export async function run({ stack, seed, count, location }, tally) {
  for (const ending of ['closed', 'killed']) {
    const made = runProgram(ending, stack, join(location, ending), seed)
    assert(ending === 'killed' ? made.signal === 'SIGKILL' : made.status === 0, made.stderr)
  }
  const history = historyOf(seed)
  for (let index = 0; index < count; index++) {
    const trial = new Trial({ stack, seed, location, history }, new SeededRandom(seed * 1000 + index))
    await trial.judge().then(tally.pass, (cause) => {
      tally.fail(new Error(`Flip ${index + 1}: ${trial.flip?.join(' ')}, ${trial.state}`, { cause }))
    })
    await trial.store.close().catch(tally.fail)
  }
}

function runProgram(...args) {
  return spawnSync(process.execPath, [PROGRAM, ...args], { encoding: 'utf8', timeout: 20_000, killSignal: 'SIGKILL' })
}

class Trial {
  constructor(task, random) {
    Object.assign(this, task, { random, state: random.pick(STATES), copy: join(task.location, 'copy') })
    this.store = createStack(this.stack, this.copy)
  }

  async judge() {
    const { store, state, history } = this
    this.freshCopy()
    this.flip = this.chooseFlip()
    // What an ordinary read of LMDB does with a page that was damaged after `open` is tried where it may crash.
    const readsApart = this.stack === 'lmdb' && state === 'open'
    let early = readsApart ? this.readApart() : undefined
    if (state === 'open') await store.open()
    this.strike()

    const before = state === 'open' ? undefined : this.dataFiles()
    const refused = await store.open().catch((error) => (error.code === 'ERR_UNSUPPORTED' ? error : refusal(error)))
    if (refused) {
      assert(Buffer.concat(this.dataFiles()).equals(Buffer.concat(before)), 'An open that was refused changed files.')
      return refused === REFUSED ? this.salvage('reported by open') : 'refused as another version'
    }
    early ??= await judgeReads(store, history)
    const report = await scrub(store).catch(refusal)
    if (report === REFUSED) return this.salvage(`reported by scrub; reads: ${early}`)
    assert.equal(early, 'right', 'A scrub missed damage that reads had met.')
    await this.mustWork(history.values)
    return 'harmless'
  }

  freshCopy() {
    rmSync(this.copy, { recursive: true, force: true })
    cpSync(join(this.location, this.state === 'killed' ? 'killed' : 'closed'), this.copy, { recursive: true })
  }

  /** An even choice would seldom meet what holds a file together: its first pages, and the start of each other. */
  chooseFlip() {
    const { random } = this
    const file = random.pick(this.files())
    const [{ size }, pageBytes] = [statSync(file), PAGE_BYTES[this.stack]]
    const page =
      pageBytes * random.pick([random.below(4), ...Array(3).fill(random.below(Math.floor(size / pageBytes)))])
    const at = random.pick([
      random.below(size),
      page + random.below(32),
      page + random.below(200),
      page + pageBytes - 1 - random.below(200),
    ])
    return [file, at, random.oneIn(2) ? 1 << random.below(8) : 1 + random.below(255)]
  }

  /** From another process while the store is open, since closing the file here would drop SQLite's locks. */
  strike() {
    if (this.state === 'open' && this.stack === 'sqlite') assert.equal(runProgram('flip', ...this.flip).status, 0)
    else flipByte(...this.flip)
  }

  readApart() {
    const { status, signal, stdout, stderr } = runProgram('read', this.stack, this.copy, this.seed, ...this.flip)
    this.freshCopy()
    assert(status === 0 || signal, stderr)
    return signal ? 'crashed' : stdout.trim()
  }

  /** A salvage must leave a sound store, own up to every key that it changed, and invent no value. */
  async salvage(outcome) {
    const { findings } = await scrub(this.store, { salvage: true })
    const values = await this.store.getMany(KEYS)
    const changed = KEYS.filter((_, index) => !same(values[index], this.history.values[index]))
    for (const key of changed) {
      assert(
        findings.some(({ range }) => range && contains(range, key)),
        `The salvage changed ${key}, and did not say so.`,
      )
      const value = values[KEYS.indexOf(key)]
      assert(
        !value || wasStored(this.history, key, value),
        `After the salvage, ${key} holds bytes that no write stored.`,
      )
    }
    await this.mustWork(values)
    return `${outcome}; lost ${changed.length < 2 ? changed.length : changed.length < 100 ? '2-99' : 'more'}`
  }

  /** Damage that no job sees must not come out in later writes. */
  async mustWork(values) {
    await this.store.close()
    this.store = createStack(this.stack, this.copy)
    const again = KEYS.flatMap((key, index) =>
      values[index] && index % 7 === 0 ? [{ type: 'put', key, value: values[index] }] : [],
    )
    await this.store.batch(again.map(({ key }) => ({ type: 'delete', key })))
    await this.store.batch(again)
    assert.equal(await judgeReads(this.store, { ...this.history, values }), 'right')
    assert.deepEqual((await scrub(this.store)).findings, [])
  }

  files() {
    const [{ folder }] = sidesOf(this.stack, this.copy)
    return TARGETS[this.stack].flatMap((target) => filesOf(folder, target))
  }

  dataFiles() {
    return this.files().map((file) => readFileSync(file))
  }
}
