import { folderSize } from 'cairnstore/kit/disk'
import { PAIRS } from '../engines/contenders.js'
import { keyOf } from '../engines/data.js'
import { load } from '../engines/workloads.js'
import { type Figure, inTempFolder } from '../harness.js'

const KEYS = 100_000

/** The size of each closed store, as a ratio to that of its keys and values. */
export async function run(): Promise<Figure[]> {
  const figures: Figure[] = []
  for (const valueBytes of [128, 1000]) {
    for (const of of PAIRS.flat()) {
      const bytes = await inTempFolder((folder) => load(of, folder, KEYS, valueBytes).then(() => folderSize(folder)))
      const name = `${valueBytes.toLocaleString('en-US')}-byte values`
      figures.push({ name, of, value: bytes / (KEYS * (keyOf(0).length + valueBytes)), unit: 'x' })
    }
  }
  return figures
}
