// Works off the queue in a folder, counting each job's results. With "hang", it takes one job and waits to be killed.
import { json, key } from 'cairnstore'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { Queue } from '../../examples/dist/queue.js'

const [folder, mode] = process.argv.slice(2)
const store = new SqliteDatastore(folder)
const queue = new Queue(store, 'mail')

if (mode === 'hang') {
  process.on('message', () => {})
  process.send(await queue.take(60_000))
} else {
  for (let lease; (lease = await queue.take(60_000));) {
    const result = key('sent', lease.payload)
    await queue.finish(lease, async (tx) => {
      const counts = tx.as(json)
      counts.put(result, [...((await counts.get(result)) ?? []), lease.deliveries])
    })
  }
  await store.close()
}
