import { randomBytes } from 'node:crypto'
import { cp } from 'node:fs/promises'
import { join } from 'node:path'
import type { Operation } from 'cairnstore'
import { type Cost, measureChild } from '../child-process.js'
import { scaleStack } from '../scale/scale-stack.js'
import { type Figure, inTempFolder, interleave, ratio } from '../harness.js'

const SMALL = 100_000
const LARGE = 1_000_000
const GROUPS = 1000
const VALUE_BYTES = 128
const ROUNDS = 3

/** The time and the peak memory of work on a whole store, at 1,000,000 keys against 100,000. */
export function run(): Promise<Figure[]> {
  return inTempFolder(async (folder) => {
    for (const keys of [SMALL, LARGE]) await fill(join(folder, String(keys)), keys)
    const figures: Figure[] = []
    for (const work of ['scan', 'scrub', 'gc', 'backup']) {
      const { small, large } = await interleave(
        { small: () => measure(work, folder, SMALL), large: () => measure(work, folder, LARGE) },
        ROUNDS,
      )
      const against = (what: string, field: keyof Cost): Figure => {
        const of = (costs: Cost[]): number[] => costs.map((cost) => cost[field])
        return ratio(`${work} of ten times the keys: ${what}`, of(large), of(small))
      }
      figures.push(
        { ...against('time', 'ms'), atMost: 12 },
        { ...against('memory', 'peakMb'), atMost: 1.5 },
        ...(work === 'scan' ? [against('resident with mapped files', 'residentMb')] : []),
      )
    }
    return figures
  })
}

/** Each batch has one key of every group, so that the tables overlap as those of a store in use do. */
async function fill(folder: string, keys: number): Promise<void> {
  const store = scaleStack(folder)
  for (let index = 0; index < keys / GROUPS; index++) {
    const values = randomBytes(GROUPS * VALUE_BYTES)
    const put = (_: unknown, group: number): Operation => ({
      type: 'put',
      key: `/group${group}/key${index}`,
      value: values.subarray(group * VALUE_BYTES, (group + 1) * VALUE_BYTES),
    })
    await store.batch(Array.from({ length: GROUPS }, put))
  }
  await store.close()
}

/** On a copy, since `gc` would leave the next round nothing to do. */
function measure(work: string, folder: string, keys: number): Promise<Cost> {
  return inTempFolder(async (scratch) => {
    const copy = join(scratch, 'store')
    await cp(join(folder, String(keys)), copy, { recursive: true })
    const cost = await measureChild('scale/whole-store', work, copy)
    const expected = work === 'scan' || work === 'backup' ? keys : 1
    if (cost.count !== expected) throw new Error(`${work} counted ${cost.count}, not ${expected}.`)
    return cost
  })
}
