// Backfills a chain into the given folder, from where the last run was killed, and kills itself soon after a given block.
import { ChecksumDatastore, json, key } from 'cairnstore'
import { IndexingDatastore } from 'cairnstore/indexes'
import { BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore } from 'cairnstore/level'
import { SqliteDatastore } from 'cairnstore/sqlite'

export const [BLOCKS, ACCOUNTS] = [20_000, 500]

export function journalIn(engine, folder) {
  const backEnd = engine === 'level' ? new ChecksumDatastore(new LevelDatastore(folder)) : new SqliteDatastore(folder)
  const byBalance = { prefix: '/accounts', codec: 'json', fields: ['balance'], totals: ['balance'] }
  return new JournalDatastore(new IndexingDatastore(backEnd, { byBalance }))
}

/** Each block pays its number to one account. */
export async function backfill(journal, onBlock) {
  const follower = new BlockFollower(journal, {
    async apply({ number }, tx) {
      const [accounts, own] = [tx.as(json), key('accounts', number % ACCOUNTS)]
      accounts.put(own, { balance: ((await accounts.get(own))?.balance ?? 0) + number })
      onBlock?.(number)
    },
  })
  function* blocks(first) {
    for (let number = first; number <= BLOCKS; number++)
      yield { number, hash: `${number}`, parentHash: `${number - 1}` }
  }
  return follower.backfill(blocks((await follower.next()) ?? 1))
}

if (process.argv[1] === import.meta.filename) {
  const [engine, folder, fatal, delayMs] = process.argv.slice(2)
  const die = () => process.kill(process.pid, 'SIGKILL')
  await backfill(journalIn(engine, folder), (number) => {
    if (number === Number(fatal)) setTimeout(die, Number(delayMs))
  })
}
