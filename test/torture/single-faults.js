import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { cpSync, readFileSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { compareKeys, scrub } from 'cairnstore'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { REFUSED, refusal, same } from './comparing.js'
import { HARMS, TARGETS, filesOf, harmFile } from './file-faults.js'
import { KEYS, STAGES, batchesOf, valuesAfter } from './history.js'
import { createSide, createStack, isEmbedded, isMirror, isRecord, sidesOf } from './stacks.js'

const HISTORY = fileURLToPath(new URL('history.js', import.meta.url))
/** What the store is when the fault strikes. */
const STATES = ['closed', 'closed', 'killed', 'open']

/** Single faults, each on a fresh copy of a store. */
export async function run({ stack, seed, count, location }, tally) {
  for (const ending of ['closed', 'killed']) {
    const made = spawnSync(process.execPath, [HISTORY, stack, join(location, ending), seed, ending])
    assert(ending === 'killed' ? made.signal === 'SIGKILL' : made.status === 0, String(made.stderr))
  }
  const batches = batchesOf(seed)
  const copy = join(location, 'copy')
  for (let index = 0; index < count; index++) {
    const trial = new Trial(stack, copy, batches, new SeededRandom(seed * 1000 + index))
    cpSync(join(location, trial.state === 'killed' ? 'killed' : 'closed'), copy, { recursive: true })
    try {
      await trial.strike()
      tally.pass(await (isMirror(stack) ? trial.judgeMirror() : trial.judgeLevel()))
    } catch (cause) {
      tally.fail(new Error(`Fault ${index + 1}: ${trial.description}`, { cause }))
    }
    await trial.store.close().catch((error) => tally.fail(error))
    rmSync(copy, { recursive: true })
  }
}

class Trial {
  constructor(stack, location, batches, random) {
    Object.assign(this, { stack, location, random })
    this.state = random.pick(STATES)
    this.batches = this.state === 'open' ? batches : batches.slice(0, STAGES.stored)
    this.expected = valuesAfter(this.batches)
    this.store = createStack(stack, location)
  }

  async strike() {
    const { random, state } = this
    for (const batch of this.batches.slice(STAGES.stored)) await this.store.batch(batch)
    const sides = sidesOf(this.stack, this.location)
    this.side = random.pick(sides)
    this.target = random.pick(TARGETS[this.side.type].filter((target) => target !== 'wal' || state !== 'closed'))
    // Cutting a mapped file that is in use ends the process with SIGBUS: a documented limit that leaves nothing to judge.
    this.isMapped = state === 'open' && (this.target === 'table' || isEmbedded(this.side.type))
    this.harm = random.pick(this.isMapped ? ['flip', 'remove'] : HARMS)
    if (this.target === 'wal' && this.harm !== 'flip') this.target = 'database'
    const file = random.pick(filesOf(this.side.folder, this.target))
    const harmed = harmFile(file, this.harm, (bound) => random.below(bound))
    this.description = `${harmed}, on side ${sides.indexOf(this.side)}, ${state}`
    // A log that is cut past its last sync, after a kill or to nothing while open, can go unseen: docs/level.md.
    this.cutsUnsyncedLog =
      this.target === 'log' && this.harm === 'cut' && (state === 'killed' || (state === 'open' && !statSync(file).size))
  }

  async judgeLevel() {
    const before = this.dataFiles()
    if ((await this.store.open().catch(refusal)) === REFUSED) {
      assert.deepEqual(this.dataFiles(), before, 'An open that was refused changed files.')
      return this.salvage('reported by open')
    }
    // While it is open, reads are only promised to be right after a scrub.
    const early = this.state === 'open' ? this.expected : await this.readAll(this.store)
    const report = await scrub(this.store).catch(refusal)
    if (report !== REFUSED) await this.reopen()
    const values = await this.readAll(this.store)
    if (report !== REFUSED && this.wrongKeys(values).length > 0 && this.lostOnlyUnsyncedTail(values)) {
      return 'documented limit: unsynced end of a log'
    }
    for (const read of [early, values]) assert.deepEqual(this.wrongKeys(read), [], 'Wrong values, with no error.')
    if (report === REFUSED) return this.salvage('reported by scrub')
    assert(!values.includes(REFUSED), 'A read is CorruptError after a scrub that resolved.')
    return report.findings.length > 0 ? 'reported and repaired' : 'harmless'
  }

  lostOnlyUnsyncedTail(values) {
    if (!this.cutsUnsyncedLog) return false
    const synced = this.state === 'open' ? STAGES.stored : STAGES.synced
    return this.batches.some(
      (_, kept) => kept >= synced && this.wrongKeys(values, valuesAfter(this.batches.slice(0, kept))).length === 0,
    )
  }

  /** A salvage must leave a sound store, own up to every key that it changed, and invent no value. */
  async salvage(outcome) {
    const { findings } = await scrub(this.store, { salvage: true })
    await this.reopen()
    assert.deepEqual((await scrub(this.store)).findings, [])
    const values = await this.readAll(this.store)
    assert(!values.includes(REFUSED), 'A read is CorruptError after a salvage.')
    for (const key of this.wrongKeys(values)) {
      const covers = ({ gte = '', lt = '0' }) => compareKeys(gte, key) <= 0 && compareKeys(key, lt) < 0
      assert(
        findings.some(({ range }) => range && covers(range)),
        `The salvage changed ${key}, and did not say so.`,
      )
      const value = values[KEYS.indexOf(key)]
      const written = this.batches.flat().some((each) => each.key === key && same(each.value, value))
      assert(!value || written, `After the salvage, ${key} holds bytes that no write stored.`)
    }
    return outcome
  }

  async judgeMirror() {
    // Damage that gives an old or absent value with no error stays until a scrub: docs/faults.md.
    const silent =
      this.cutsUnsyncedLog ||
      (this.target === 'block' && this.harm === 'remove') ||
      this.isMapped ||
      this.side.type === 'sqlite'
    // Reads heal too, so half of the faults are left for the scrub to find.
    if (!silent && this.random.oneIn(2)) await this.mustBeRight(this.store, 'before the scrub')
    await scrub(this.store)
    assert.equal(this.store.status().degraded, false, 'The mirror is still degraded after a scrub.')
    await this.mustBeRight(this.store, 'after the scrub')
    await this.store.close()

    this.store = createSide(this.side)
    await this.mustBeRight(this.store, 'on the healed side alone')
    assert.deepEqual((await scrub(this.store)).findings, [], 'The healed side still has damage.')
    return `healed: ${this.target}`
  }

  async mustBeRight(store, when) {
    const values = await this.readAll(store)
    assert(!values.includes(REFUSED), `A read is CorruptError ${when}.`)
    assert.deepEqual(this.wrongKeys(values), [], `Wrong values ${when}.`)
  }

  /** The value of each key, with which a listing must agree. */
  async readAll(store) {
    const values = await Promise.all(KEYS.map((key) => store.get(key).catch(refusal)))
    const listed = await store.query().toArray().catch(refusal)
    if (listed === REFUSED) return [...values, REFUSED]
    const found = new Map(listed.filter(({ key }) => !isRecord(key)).map(({ key, value }) => [key, value]))
    assert.deepEqual(
      [...found.keys()].filter((key) => !KEYS.includes(key)),
      [],
      'Keys that nobody wrote are listed.',
    )
    assert.deepEqual(
      this.wrongKeys(
        values,
        KEYS.map((key) => found.get(key)),
      ),
      [],
      'get and query disagree.',
    )
    return values
  }

  wrongKeys(values, expected = this.expected) {
    return KEYS.filter((_, index) => values[index] !== REFUSED && !same(values[index], expected[index]))
  }

  async reopen() {
    await this.store.close()
    this.store = createStack(this.stack, this.location)
  }

  dataFiles() {
    const files = TARGETS.level.flatMap((target) => filesOf(this.side.folder, target))
    return files.map((file) => [file, readFileSync(file)])
  }
}
