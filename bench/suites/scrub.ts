import { askChild } from '../child-process.js'
import { type Figure, inTempFolder, interleave, median, ratio } from '../harness.js'
import { SCALE, fill } from '../maintenance/filled-store.js'

/** `scrub` on 1 GB of LevelDB, each in a new process with the files in the page cache. */
export function run(): Promise<Figure[]> {
  return inTempFolder(async (folder) => {
    await fill(folder, 1e9 * SCALE)
    const time = (work: string) => async (): Promise<number> =>
      (await askChild<{ ms: number }>('maintenance/scrub-once', work, folder)).ms
    const { scrub, crc } = await interleave({ scrub: time('scrub'), crc: time('crc') })
    return [
      { name: 'scrub speed', value: (1e6 * SCALE) / median(scrub), unit: 'MB/s' },
      ratio('scrub speed against reading the files and taking their CRC', crc, scrub),
    ]
  })
}
