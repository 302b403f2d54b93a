// Holds a store while a guest in another process scans it. Counts the bytes that the guest got.

import { fork } from 'node:child_process'
import { once } from 'node:events'
import { report } from '../child-process.js'
import { sharedStack } from './stack.js'

const [folder = '', checksum = ''] = process.argv.slice(2)
await using store = sharedStack(folder, 'holder')
await store.open()

await report(async () => {
  const guest = fork(new URL('slow-guest.js', import.meta.url), [folder, checksum])
  let bytes = 0
  guest.on('message', (count: number) => (bytes = count))
  const [status] = (await once(guest, 'close')) as [number | null]
  if (status !== 0) throw new Error(`The guest ended with status ${status}.`)
  return bytes
})
