import { randomBytes } from 'node:crypto'
import { backupStack, fill } from '../backup/backup-stack.js'
import { measureEncrypted } from '../backup/encrypted.js'
import { measureChain } from '../backup/incremental.js'
import { type Cost, measureChild } from '../child-process.js'
import { type Figure, inTempFolder } from '../harness.js'

const LARGE_VALUE_BYTES = 64e6

/**
 * Backs up 200 MB and 2 GB, each with a 64 MB value among it, to a destination that stalls, beside a writer. Then makes
 * and restores incremental backups of 200 MB and 1 GB, and makes and verifies an encrypted one of 500 MB.
 */
export async function run(): Promise<Figure[]> {
  const small = await backUp(200e6)
  const large = await backUp(2e9)
  const lesser = await measureChain(200e6)
  const { full, incremental, restore } = await measureChain(1e9)
  const { plain, encrypted, verify } = await measureEncrypted(500e6)
  return [
    { name: 'backup of 2 GB: memory over idle', value: large.peakMb - large.idleMb, unit: 'MB', atMost: 256 },
    { name: 'backup of 2 GB: memory against 200 MB', value: large.peakMb / small.peakMb, unit: 'x', atMost: 1.5 },
    { name: 'backup of 2 GB: fewest writes in a stall of 0.5 s', value: large.count, unit: 'writes', atLeast: 1 },
    { name: 'backup of 2 GB: p99 event loop delay', value: large.delayMs, unit: 'ms', atMost: 20 },
    {
      name: '1% of 1 GB changed: size against the full backup',
      value: (100 * incremental.count) / full.count,
      unit: '%',
      atMost: 2,
    },
    { name: '1% of 1 GB changed: time against the full backup', value: incremental.ms / full.ms, unit: 'x' },
    ...memoryOf('1% of 1 GB changed', incremental, lesser.incremental),
    ...memoryOf('restore of that chain', restore, lesser.restore),
    { name: 'encrypted backup of 500 MB: time against a plain one', value: encrypted.ms / plain.ms, unit: 'x' },
    ...streamingOf('encrypted backup of 500 MB', encrypted),
    ...streamingOf('verifying that backup', verify),
  ]
}

function streamingOf(name: string, { count, ms, peakMb, idleMb }: Cost): Figure[] {
  return [
    { name: `${name}: speed`, value: count / ms / 1000, unit: 'MB/s' },
    { name: `${name}: memory over idle`, value: peakMb - idleMb, unit: 'MB', atMost: 256 },
  ]
}

function memoryOf(name: string, large: Cost, small: Cost): Figure[] {
  return [
    { name: `${name}: memory over idle`, value: large.peakMb - large.idleMb, unit: 'MB', atMost: 256 },
    { name: `${name}: memory against 200 MB`, value: large.peakMb / small.peakMb, unit: 'x', atMost: 1.5 },
  ]
}

function backUp(bytes: number): Promise<Cost> {
  return inTempFolder(async (folder) => {
    const store = backupStack(folder)
    await store.put('/blocks/LARGE', randomBytes(LARGE_VALUE_BYTES))
    const { blocks, rows } = await fill(store, bytes - LARGE_VALUE_BYTES)
    await store.close()
    return measureChild('backup/stalled-backup', folder, String(blocks), String(rows))
  })
}
