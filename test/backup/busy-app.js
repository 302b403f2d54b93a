// Writes a numbered key 1,000 times a second and follows its own store. It prints each moment that can be restored, with
// the number of writes that had ended by then.

import { setTimeout as sleep } from 'node:timers/promises'
import { openRepository, openStore } from 'cairnstore/config'

const folder = process.argv[2]
const [store, repository] = [await openStore(folder), await openRepository(folder)]
const ends = []
void repository.follow(store, {
  onShipped: (moment) => console.log(`shipped ${ends.findLastIndex((end) => end <= moment) + 1}.`),
})
for (const start = performance.now(); ; await sleep(5)) {
  while (ends.length < performance.now() - start) {
    await store.put(`/events/${String(ends.length).padStart(8, '0')}`, Buffer.from(`event ${ends.length}`))
    ends.push(Date.now())
  }
}
