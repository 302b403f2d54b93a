// Replicates a served journal, and kills itself as soon as the replica has taken a batch of data that holds no token.
import { WrappingDatastore } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { remoteJournal, replicate } from 'cairnstore/replica'

const [kind, folder, url] = process.argv.slice(2)

class Dying extends WrappingDatastore {
  async batch(operations, options) {
    await super.batch(operations, options)
    if (!operations.some(({ key }) => key === '/.cairnstore/replica')) process.kill(process.pid, 'SIGKILL')
  }
}

const store = kind === 'flatfs' ? new FlatfsDatastore(folder) : new LevelDatastore(folder)
await replicate(remoteJournal(url), new Dying(kind === 'journal' ? new JournalDatastore(store) : store))
