// Writes a numbered key 1,000 times a second, follows its own store, and tells its parent how far it has come.

import { setTimeout as sleep } from 'node:timers/promises'
import { openRepository, openStore } from 'cairnstore/config'
import { recordOf } from './shop.js'

const folder = process.argv[2] as string
const [store, repository] = [await openStore(folder), await openRepository(folder)]
await new Promise((onShipped) => void repository.follow(store, { onShipped }))
for (let [start, writes] = [performance.now(), 0]; ; await sleep(5)) {
  while (writes < performance.now() - start) await store.put(`/orders/${writes}`, recordOf(writes++))
  process.send?.(writes)
}
