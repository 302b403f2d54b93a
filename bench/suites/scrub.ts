import { execFile } from 'node:child_process'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { type Figure, inTempFolder, interleave, median, ratio } from '../harness.js'
import { SCALE, fill } from '../maintenance/filled-store.js'
import type { Cost } from '../maintenance/scrub-once.js'

const program = fileURLToPath(new URL('../maintenance/scrub-once.js', import.meta.url))

async function costOf(work: 'scrub' | 'crc', folder: string): Promise<Cost> {
  return JSON.parse((await promisify(execFile)(process.execPath, [program, work, folder])).stdout) as Cost
}

/** `scrub` on level, each in a new process with the files in the page cache. */
export function run(): Promise<Figure[]> {
  return inTempFolder(async (folder) => {
    const [smallStore, largeStore] = [join(folder, 'small'), join(folder, 'large')]
    await fill(smallStore, 200e6 * SCALE)
    await fill(largeStore, 2e9 * SCALE)
    const { small, large, crc } = await interleave({
      small: () => costOf('scrub', smallStore),
      large: () => costOf('scrub', largeStore),
      crc: () => costOf('crc', largeStore),
    })
    const ms = (costs: Cost[]): number[] => costs.map((cost) => cost.ms)
    const megabytes = (costs: Cost[]): number[] => costs.map((cost) => cost.megabytes)
    return [
      { ...ratio('scrub of 2 GB against 200 MB: time', ms(large), ms(small)), atMost: 12 },
      { ...ratio('scrub of 2 GB against 200 MB: peak memory', megabytes(large), megabytes(small)), atMost: 1.5 },
      { ...ratio('scrub speed against reading the files and taking their CRC', ms(crc), ms(large)), atLeast: 0.5 },
      { name: 'scrub speed', value: (2e6 * SCALE) / median(ms(large)), unit: 'MB/s' },
    ]
  })
}
