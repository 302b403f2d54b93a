// Scrubs the store in the given folder, or only reads its tables and takes their CRC, and gives the time that it took.

import { open, readdir } from 'node:fs/promises'
import { join } from 'node:path'
import { crc32c } from '@node-rs/crc32'
import { scrub } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'
import { answer } from '../child-process.js'
import { millisecondsOf } from '../harness.js'

const [work, folder = ''] = process.argv.slice(2)

async function readAndSum(): Promise<void> {
  const buffer = Buffer.allocUnsafe(4 << 20)
  for (const name of (await readdir(folder)).filter((each) => each.endsWith('.ldb'))) {
    const file = await open(join(folder, name))
    for (let crc = 0, length = buffer.length; length === buffer.length;) {
      length = (await file.read(buffer)).bytesRead
      crc = crc32c(buffer.subarray(0, length), crc)
    }
    await file.close()
  }
}

async function timeScrub(): Promise<number> {
  const store = new LevelDatastore(folder)
  await store.open({ createIfMissing: false })
  const ms = await millisecondsOf(() => scrub(store))
  await store.close()
  return ms
}

const ms = await (work === 'scrub' ? timeScrub() : millisecondsOf(readAndSum))
answer({ ms })
