// Backs a store up to a destination that stalls, beside a writer. Counts the fewest writes made during any one stall.

import { randomBytes, randomInt } from 'node:crypto'
import { Writable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { backup } from 'cairnstore/backup'
import { BLOCK_BYTES, ROW_BYTES, backupStack } from './backup-stack.js'
import { report } from '../child-process.js'

const STALL_MS = 500
const BYTES_PER_STALL = 100e6

const [folder = '', blocks, rows] = process.argv.slice(2)
const store = backupStack(folder)
await store.open()

await report(async () => {
  let writes = 0
  let fewest = Infinity
  let sinceStall = BYTES_PER_STALL
  const destination = new Writable({
    write(chunk: Buffer, _encoding, done): void {
      sinceStall += chunk.length
      if (sinceStall < BYTES_PER_STALL) return done()
      sinceStall = 0
      const before = writes
      setTimeout(() => {
        fewest = Math.min(fewest, writes - before)
        done()
      }, STALL_MS)
    },
  })

  const writer = async (): Promise<void> => {
    const block = randomBytes(BLOCK_BYTES)
    while (!destination.closed) {
      await store.put(`/blocks/B${randomInt(Number(blocks))}`, block)
      await store.put(`/rows/${randomInt(Number(rows))}`, block.subarray(0, ROW_BYTES))
      writes += 2
      await sleep(2)
    }
  }
  await Promise.all([backup(store, destination), writer()])
  return fewest
})
await store.close()
