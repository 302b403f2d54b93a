import { randomFillSync } from 'node:crypto'
import type { Operation } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'

export const VALUE_BYTES = 1000
const BATCH = 1000

/** The sizes in use, as a share of the real ones. `CAIRNSTORE_BENCH_SCALE=0.01` shows quickly that a suite works. */
export const SCALE = Number(process.env.CAIRNSTORE_BENCH_SCALE ?? 1)

export function keyOf(index: number): string {
  return `/entry/${String(index).padStart(8, '0')}`
}

/** Leaves a closed store of about so many bytes, which do not compress. Returns its number of keys. */
export async function fill(folder: string, bytes: number): Promise<number> {
  const store = new LevelDatastore(folder)
  const noise = Buffer.alloc(BATCH * VALUE_BYTES)
  let count = 0
  for (; count * VALUE_BYTES < bytes; count += BATCH) {
    randomFillSync(noise)
    const put = (_: unknown, at: number): Operation => ({
      type: 'put',
      key: keyOf(count + at),
      value: noise.subarray(at * VALUE_BYTES, (at + 1) * VALUE_BYTES),
    })
    await store.batch(Array.from({ length: BATCH }, put))
  }
  await store.close()
  return count
}
