// Fills the repository of the folder that it is given with an hour of shipments, on a clock that does not wait.

import { join } from 'node:path'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { BackupRepository } from 'cairnstore/repository'
import { report } from '../child-process.js'
import { RECIPIENT, recordOf } from './shop.js'

const [SECONDS, WRITES_PER_SECOND, KEYS] = [3600, 10, 100_000]

await report(async () => {
  const [store, kept] = [new JournalDatastore(new MemoryDatastore()), new MemoryDatastore()]
  const stop = new AbortController()
  let [now, writes] = [Date.now() - 1000 * SECONDS, 0]
  Date.now = () => now
  const realTimeout = setTimeout
  globalThis.setTimeout = ((wake: () => void) => void setImmediate(wake)) as unknown as typeof setTimeout
  const onShipped = (): void => {
    if (writes === SECONDS * WRITES_PER_SECOND) return stop.abort()
    now += 1000
    const put = (): { type: 'put'; key: string; value: Uint8Array } => ({
      type: 'put',
      key: `/orders/${++writes % KEYS}`,
      value: recordOf(writes),
    })
    void store.batch(Array.from({ length: WRITES_PER_SECOND }, put))
  }
  await new BackupRepository(kept, { recipients: [RECIPIENT], every: '2d' }).follow(store, {
    signal: stop.signal,
    onShipped,
  })
  globalThis.setTimeout = realTimeout

  await using folder = new FlatfsDatastore(join(process.argv[2] as string, 'backups'), { sync: false })
  for await (const chunk of kept.scan({})) await folder.batch(chunk.map((entry) => ({ type: 'put', ...entry })))
  return writes
})
