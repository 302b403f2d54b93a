// One step on the folder that it is given: a full backup, shipping a backlog, or a restore into another folder.

import { join } from 'node:path'
import { openRepository, openStore } from 'cairnstore/config'
import { report } from '../child-process.js'
import { IDENTITY } from './shop.js'

const [step, folder = ''] = process.argv.slice(2)
await using repository = await openRepository(folder)
await using store = await openStore(step === 'restore' ? join(folder, 'copy') : folder, { shared: false })

await report(async () => {
  if (step === 'restore') return (await repository.restore(store, { at: 'latest', identities: [IDENTITY] })).changes
  const [stop, start] = [new AbortController(), new Date()]
  const onShipped = (moment: Date): unknown => moment >= start && stop.abort()
  await repository.follow(store, { signal: stop.signal, onShipped, onError: (error) => Promise.reject(error) })
  return 0
})
