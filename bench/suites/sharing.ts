import { strictEqual } from 'node:assert'
import { randomBytes } from 'node:crypto'
import { cp } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { crc32 } from '@node-rs/crc32'
import { type Cost, measureChild } from '../child-process.js'
import { type Figure, inTempFolder, interleave, median, ratio } from '../harness.js'
import { keyOf } from '../engines/data.js'
import { type Member, startMember } from '../sharing/member.js'
import { plainStack } from '../sharing/stack.js'
import { type Work, load } from '../sharing/workloads.js'

type Targets = [work: Work, atLeast?: number][]

// Reads come first, while the contenders' files are still the same.
const GUEST_TARGETS: Targets = [
  ['get, one at a time'],
  ['get, 64 at once', 2],
  ['put, one at a time', 1],
  ['put, 64 at once', 2],
]
const HOLDER_TARGETS: Targets = [
  ['get, one at a time', 0.9],
  ['put, 64 at once', 0.9],
]

const ROUNDS = 7
/** Lets the compaction that a contender's puts caused end before the other's turn. */
const REST_MS = 300
const ROW_BYTES = 4000
const ROWS_PER_BATCH = 250

/** A guest beside rave-level's follower, what sharing costs the holder, and its memory under a slow guest's scan. */
export async function run(): Promise<Figure[]> {
  return [...(await withCopies(guestRates)), ...(await withCopies(holderRates)), ...(await holderMemory())]
}

/** Gives the work two folders with the same loaded LevelDB. */
function withCopies(work: (ours: string, theirs: string) => Promise<Figure[]>): Promise<Figure[]> {
  return inTempFolder(async (folder) => {
    const [ours, theirs] = [join(folder, 'ours'), join(folder, 'theirs')]
    await load(ours)
    await cp(ours, theirs, { recursive: true })
    return work(ours, theirs)
  })
}

async function guestRates(ours: string, theirs: string): Promise<Figure[]> {
  /* eslint-disable @typescript-eslint/no-unused-vars -- These two only serve, until they are disposed of. */
  await using holder = await startMember('holder', ours)
  await using leader = await startMember('leader', theirs)
  /* eslint-enable @typescript-eslint/no-unused-vars */
  await using guest = await startMember('guest', ours)
  await using follower = await startMember('follower', theirs)
  return await compare('guest to rave-level', GUEST_TARGETS, guest, follower)
}

async function holderRates(ours: string, theirs: string): Promise<Figure[]> {
  await using holder = await startMember('holder', ours)
  await using unshared = await startMember('unshared', theirs)
  return await compare('lone holder to unshared', HOLDER_TARGETS, holder, unshared)
}

async function compare(title: string, targets: Targets, ours: Member, theirs: Member): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const [work, atLeast] of targets) {
    const turnOf = (member: Member) => async (): Promise<number> => {
      const rate = await member.rateOf(work)
      if (work.startsWith('put')) await sleep(REST_MS)
      return rate
    }
    const turns = { ours: turnOf(ours), theirs: turnOf(theirs) }
    // A round that does not count, since the processes are new to this work.
    await interleave(turns, 1)
    const rates = await interleave(turns, ROUNDS)
    const name = `${title}: ${work}`
    figures.push(
      { ...ratio(name, rates.ours, rates.theirs), ...(atLeast && { atLeast }) },
      { name, of: 'Our rate', value: median(rates.ours), unit: 'calls/s' },
    )
  }
  return figures
}

async function holderMemory(): Promise<Figure[]> {
  const small = await scanSlowly(200e6)
  const large = await scanSlowly(2e9)
  const title = "holder in a guest's scan of 2 GB"
  return [
    { name: `${title}: memory over idle`, value: large.peakMb - large.idleMb, unit: 'MB', atMost: 256 },
    { name: `${title}: memory against 200 MB`, value: large.peakMb / small.peakMb, unit: 'x', atMost: 1.5 },
  ]
}

/** What it costs the holder. Fails unless the guest got every byte. */
function scanSlowly(bytes: number): Promise<Cost> {
  return inTempFolder(async (folder) => {
    const checksum = await fill(folder, bytes / ROW_BYTES)
    const cost = await measureChild('sharing/scanned-holder', folder, String(checksum))
    strictEqual(cost.count, bytes)
    return cost
  })
}

/** Writes in key order, so that LevelDB has no compaction left to do. Gives the CRC of the keys and values. */
async function fill(folder: string, rows: number): Promise<number> {
  await using store = plainStack(folder)
  let checksum = 0
  for (let first = 0; first < rows; first += ROWS_PER_BATCH) {
    const noise = randomBytes(ROWS_PER_BATCH * ROW_BYTES)
    const puts = Array.from({ length: ROWS_PER_BATCH }, (_, index) => ({
      type: 'put' as const,
      key: keyOf(first + index),
      value: noise.subarray(index * ROW_BYTES, (index + 1) * ROW_BYTES),
    }))
    for (const { key, value } of puts) checksum = crc32(value, crc32(key, checksum))
    await store.batch(puts)
  }
  return checksum
}
