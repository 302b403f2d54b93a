import assert from 'node:assert/strict'
import { appendFileSync, rmSync, statSync, statfsSync, truncateSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { check, gc, scrub } from 'cairnstore'
import { Ledger } from '../../packages/testing/dist/crash/ledger.js'
import { LANES, nextWrite, perform, readContents } from '../../packages/testing/dist/crash/workload.js'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { createSide, createStack, isEmbedded, isMirror, isRecord, sidesOf } from './stacks.js'

/** The size of each file system. `main.js` mounts them. */
export const DISK_BYTES = 32 << 20

const BALLAST = Buffer.alloc(1 << 20)
const MAX_ROUNDS = 50
/** The margin would refuse the puts before any engine met the end of its disk. */
const NO_MARGIN = { minFreeBytes: 0 }

/** Episodes of a disk that fills and frees, all on one store. */
export async function run({ stack, seed, count, location }, tally) {
  const episodes = new Episodes(stack, location, new SeededRandom(seed))
  for (let episode = 1; episode <= count; episode++) {
    const outcome = await episodes.next().catch((cause) => {
      throw new Error(`Episode ${episode}: ${episodes.steps.join(', ')}`, { cause })
    })
    tally.pass(outcome)
  }
  await episodes.store.close()
}

class Episodes {
  steps = []
  ledger = new Ledger()

  constructor(stack, location, random) {
    Object.assign(this, { stack, location, random })
    this.sides = sidesOf(stack, location)
    this.store = createStack(stack, location, NO_MARGIN)
  }

  async next() {
    const { random, sides } = this
    const full = random.oneIn(2) ? sides : [random.pick(sides)]
    const disks = full.map(({ folder }) => dirname(folder))
    this.steps = [`fill ${full.length === sides.length ? 'all' : `side ${sides.indexOf(full[0])}`}`]
    await this.write(4)
    // Those engines would otherwise find room for these writes in their own files.
    if (isEmbedded(this.stack)) await fullGc(this.store)

    // The first fill leaves a little room, so that the disk runs out in the middle of something.
    let refused = 0
    for (let round = 0; refused === 0 && !this.store.status?.().degraded; round++) {
      assert(round < MAX_ROUNDS, 'No write met the full disk.')
      for (const disk of disks) fill(disk, round === 0 ? random.below(400_000) : 0)
      const job = random.pick([undefined, gc, scrub, ...(isEmbedded(this.stack) ? [fullGc] : [])])
      this.steps.push(job ? `write beside ${job.name}` : 'write')
      ;[refused] = await Promise.all([this.write(6, true), job?.(this.store).catch(mustBeFullDisk)])
    }
    if (full.length < sides.length) assert.equal(refused, 0, 'A mirror refused writes though one side had room.')
    await this.verify('read while full')

    // If only a side that is behind can then open, it cannot know that it is: a documented limit.
    const mayOpenStale = full.length > 1 && this.store.status().sides.some(({ state }) => state === 'stale')
    const restart = random.oneIn(3) && !mayOpenStale
    if (restart) {
      this.steps.push('restart while full')
      await this.store.close().catch(mustBeFullDisk)
      this.store = createStack(this.stack, this.location, NO_MARGIN)
      await this.store.open().then(() => this.write(2, true), mustBeFullDisk)
    }

    this.steps.push('free, write')
    for (const disk of disks) rmSync(join(disk, 'ballast'))
    await this.write(4)
    // Half of the time no job gets to put things right before the files are read anew.
    if (isMirror(this.stack) || random.oneIn(2)) {
      this.steps.push('jobs')
      for (const job of [scrub, check, gc]) await job(this.store)
    }
    await this.verify('read')
    await this.reopen()
    return `${restart ? 'restarted while full' : 'resumed without a restart'}`
  }

  /** Returns how many writes were refused. */
  async write(perLane, mayFail = false) {
    let refused = 0
    const lane = async (_, index) => {
      for (let done = 0; done < perLane; done++) {
        const write = nextWrite(this.store, index, this.random)
        this.ledger.begin(write)
        try {
          await perform(this.store, write, this.random.oneIn(10))
          this.ledger.acknowledge(index)
        } catch (error) {
          if (!mayFail) throw error
          mustBeFullDisk(error)
          refused++
        }
      }
    }
    await Promise.all(Array.from({ length: LANES }, lane))
    return refused
  }

  async verify(step) {
    this.steps.push(step)
    assert.deepEqual(this.ledger.judge(await readContents(this.store)), [])
  }

  async reopen() {
    this.steps.push('reopen')
    await this.store.close()
    const alone = []
    for (const side of isMirror(this.stack) ? this.sides.map((each) => createSide(each)) : []) {
      alone.push((await readContents(side)).filter(([key]) => !isRecord(key)))
      await side.close()
    }
    this.store = createStack(this.stack, this.location, NO_MARGIN)
    const contents = await readContents(this.store)
    assert.deepEqual(this.ledger.settle(contents), [])
    for (const side of alone) assert.deepEqual(side, contents, 'A healed side differs from the mirror.')
  }
}

function fullGc(store) {
  return gc(store, { full: true })
}

/** Takes all of the disk's free space but `room` bytes. */
function fill(disk, room) {
  const { blocks, bsize } = statfsSync(disk)
  assert(blocks * bsize <= DISK_BYTES, `${disk} is not one of the small file systems made for this run.`)
  const file = join(disk, 'ballast')
  try {
    for (;;) appendFileSync(file, BALLAST)
  } catch (error) {
    if (error.code !== 'ENOSPC') throw error
  }
  truncateSync(file, Math.max(0, statSync(file).size - room))
}

/** A full disk is an `IOError`, never damage. A mirror's scrub also says that it could not heal the full side. */
function mustBeFullDisk(error) {
  assert.doesNotMatch(error.message, /lower minFreeBytes/, 'The margin refused a write, and not the disk.')
  if (error.code === 'ERR_IO') return
  const unhealed = error.report?.findings.every(({ repaired, path }) => repaired || path === 'mirror')
  const allowed = (each) => each.code === 'ERR_IO' || (unhealed && each.message.startsWith('mirror: '))
  if (error.code !== 'ERR_MAINTENANCE' || !error.errors.every(allowed)) throw error
}
