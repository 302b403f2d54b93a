// Scans a shared store with pauses, and fails unless its keys and values have the given CRC.

import { strictEqual } from 'node:assert'
import { setTimeout as sleep } from 'node:timers/promises'
import { crc32 } from '@node-rs/crc32'
import { sharedStack } from './stack.js'

const PAUSE_MS = 500
const BYTES_PER_PAUSE = 100e6

const [folder = '', expected] = process.argv.slice(2)
await using store = sharedStack(folder, 'guest')

let bytes = 0
let nextPause = 0
let checksum = 0
for await (const { key, value } of store.query({})) {
  checksum = crc32(value, crc32(key, checksum))
  bytes += value.length
  if (bytes < nextPause) continue
  nextPause += BYTES_PER_PAUSE
  await sleep(PAUSE_MS)
}
strictEqual(checksum, Number(expected), 'The guest did not get what was written.')
process.send?.(bytes, () => process.disconnect())
