// Writes blobs until it is killed. It prints the number of each write before it begins, and so after the last has ended.

import { say } from '../../support/say.js'
import { blobsOn, contentOf, nameOf } from './versions.js'

const blobs = await blobsOn(JSON.parse(process.argv[2]))
await blobs.open()
for (let write = Number(process.argv[3]); ; write++) {
  const content = contentOf(write)
  say(write)
  await (content ? blobs.writeBlob(nameOf(write), content) : blobs.deleteBlob(nameOf(write)))
}
