// Follows an endless forking chain and serves it, until it is killed. It prints each step before and after taking it.
import { gc } from 'cairnstore'
import { BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { serveChanges } from 'cairnstore/replica'
import { SeededRandom } from '../../packages/testing/dist/seeded-random.js'
import { say } from '../support/say.js'
import { applyBlock } from './killed-chain.js'

const [folder, port, seed] = process.argv.slice(2)
const random = new SeededRandom(Number(seed))
const print = (event) => say(JSON.stringify(event))
process.on('disconnect', () => process.exit(1))

const journal = new JournalDatastore(new LevelDatastore(folder), { onRollback: () => void print({ told: true }) })
const follower = new BlockFollower(journal, { apply: applyBlock, confirmations: 24 })
await journal.open()
const { url } = await serveChanges(journal, { port: Number(port) })
print({ url })

for (let step = 0; ; step++) {
  const head = await journal.head()
  const finalized = (await journal.finalized()) ?? -1
  if (head.watermark > finalized && random.oneIn(14)) {
    const to = Math.max(finalized, head.watermark - 1 - random.below(20))
    print({ doing: 'rollback', to })
    await journal.rollbackTo(to, { onProgress: ({ done, total }) => print({ undoing: done < total }) })
  } else if (random.oneIn(60)) {
    print({ doing: 'gc', to: head.watermark })
    await gc(journal)
  } else {
    const block = { number: head.watermark + 1, hash: `${seed}-${step}`, parentHash: head.id ?? 'none' }
    print({ doing: 'commit', to: block.number })
    await follower.handle(block)
  }
  print({ done: (await journal.head()).token })
}
