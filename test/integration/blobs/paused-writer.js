// Writes the blob "a", and stops itself with SIGSTOP when nothing is left but to send its head.

import { writeSync } from 'node:fs'
import { blobsOn, contentOf } from '../../torture/blobs/versions.js'

const blobs = await blobsOn(JSON.parse(process.argv[2]))
const { child } = blobs
const batch = child.batch.bind(child)
// Where an `expect` that spans keys is refused, the head follows without it.
const { from, argument } = JSON.parse(process.argv[2])
let headsLeft = from === 's3' && argument.shared !== false ? 2 : 1
child.batch = (operations, options) => {
  if (operations[0].key === '/.blobs/names/a' && --headsLeft === 0) {
    writeSync(1, 'paused\n')
    process.kill(process.pid, 'SIGSTOP')
  }
  return batch(operations, options)
}
console.log(await blobs.writeBlob('a', contentOf(2)).then(() => 'written', String))
await blobs.close()
