// Opens the file, says so, and when told to start adds to a counter in it.

import { once } from 'node:events'
import { json, typed } from 'cairnstore'
import { SharedSqliteDatastore } from '../../examples/dist/shared-sqlite-datastore.js'

const [file, times] = process.argv.slice(2)
const counters = typed(new SharedSqliteDatastore(file), json)
await counters.open()
process.send('open')
await once(process, 'message')
for (let done = 0; done < Number(times); done++) {
  await counters.transaction(async (tx) => tx.put('/count', ((await tx.get('/count')) ?? 0) + 1))
}
await counters.close()
process.disconnect()
