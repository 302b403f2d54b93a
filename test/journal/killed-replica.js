// Follows a served journal until it is killed.
import { LevelDatastore } from 'cairnstore/level'
import { remoteJournal, replicate } from 'cairnstore/replica'

const [folder, url, mode] = process.argv.slice(2)
process.on('disconnect', () => process.exit(1))

const store = new LevelDatastore(folder)
const remote = remoteJournal(url, { retryMs: 5 })
const source = {
  async *changes(options) {
    for await (const message of remote.changes(options)) {
      yield message
      if (options.from === 'start' && message.count === 0) console.log(JSON.stringify({ listing: true }))
    }
  },
}
await store.open()
console.log(JSON.stringify({ url }))
for (let restart = mode === 'restart'; ; restart = true) {
  await replicate(source, store, { live: true, restart }).catch((error) => {
    // The source prunes its history while we are dead.
    if (error.code !== 'ERR_CURSOR' || !error.message.includes('gc has kept')) throw error
  })
}
