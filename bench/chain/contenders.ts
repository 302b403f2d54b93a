// Three ways to keep the balances of a chain, with an index on the balance and one on the block that last changed it.

import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { json, typed } from 'cairnstore'
import { IndexingDatastore } from 'cairnstore/indexes'
import { type Block, BlockFollower, JournalDatastore, journalOf } from 'cairnstore/journal'
import { defaultStack } from '../default-stack.js'

const CONFIRMATIONS = 12

export interface Payments extends Block {
  payments: { to: string; amount: number }[]
}

interface Account {
  balance: number
  changed: number
}

export interface Contender {
  follow(blocks: readonly Payments[]): unknown
  /** The sum of all balances. */
  total(): number | Promise<number>
  close(): unknown
}

async function cairnstore(folder: string, method: 'handle' | 'backfill'): Promise<Contender> {
  const indexes = {
    byBalance: { prefix: '/accounts', codec: 'json', fields: ['balance'] },
    byChange: { prefix: '/accounts', codec: 'json', fields: ['changed'] },
  } as const
  const store = defaultStack(folder, (child) => new JournalDatastore(new IndexingDatastore(child, indexes)))
  await store.open()
  const follower = new BlockFollower<Payments>(journalOf(store), {
    async apply({ number, payments }, tx) {
      const accounts = tx.as<Account>(json)
      for (const { to, amount } of payments) {
        const old = await accounts.get(`/accounts/${to}`)
        accounts.put(`/accounts/${to}`, { balance: (old?.balance ?? 0) + amount, changed: number })
      }
    },
    confirmations: CONFIRMATIONS,
  })
  return {
    async follow(blocks): Promise<void> {
      if (method === 'backfill') await follower.backfill(blocks)
      else for (const block of blocks) await follower.handle(block)
    },
    async total(): Promise<number> {
      const accounts = await typed<Account>(store, json).query({ prefix: '/accounts' }).toArray()
      return accounts.reduce((sum, { value }) => sum + value.balance, 0)
    },
    close: () => store.close(),
  }
}

/** One transaction for each block, which keeps the old rows until the block is final. */
function betterSqlite(folder: string): Contender {
  const db = new Sqlite(join(folder, 'data.sqlite'))
  db.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE accounts (id TEXT PRIMARY KEY, balance INTEGER, changed INTEGER) WITHOUT ROWID;
    CREATE INDEX byBalance ON accounts (balance);
    CREATE INDEX byChange ON accounts (changed);
    CREATE TABLE blocks (number INTEGER PRIMARY KEY, hash TEXT);
    CREATE TABLE undo (block INTEGER, id TEXT, balance INTEGER, changed INTEGER, PRIMARY KEY (block, id)) WITHOUT ROWID`)
  const hashOf = db.prepare('SELECT hash FROM blocks WHERE number = ?').pluck()
  const addBlock = db.prepare('INSERT INTO blocks VALUES (?, ?)')
  const get = db.prepare<[string], Account>('SELECT balance, changed FROM accounts WHERE id = ?')
  const put = db.prepare('INSERT OR REPLACE INTO accounts VALUES (?, ?, ?)')
  const keepOld = db.prepare('INSERT OR IGNORE INTO undo VALUES (?, ?, ?, ?)')
  const finalize = db.prepare('DELETE FROM undo WHERE block <= ?')
  const handle = db.transaction(({ number, hash, parentHash, payments }: Payments) => {
    if (number > 0 && hashOf.get(number - 1) !== parentHash) throw new Error(`Block ${number} does not link up.`)
    addBlock.run(number, hash)
    for (const { to, amount } of payments) {
      const old = get.get(to)
      keepOld.run(number, to, old?.balance, old?.changed)
      put.run(to, (old?.balance ?? 0) + amount, number)
    }
    finalize.run(number - CONFIRMATIONS)
  })
  return {
    follow: (blocks) => blocks.forEach((block) => handle(block)),
    total: () => db.prepare('SELECT sum(balance) FROM accounts').pluck().get() as number,
    close: () => db.close(),
  }
}

export const CONTENDERS = {
  handle: (folder) => cairnstore(folder, 'handle'),
  backfill: (folder) => cairnstore(folder, 'backfill'),
  'better-sqlite3': betterSqlite,
} satisfies Record<string, (folder: string) => Contender | Promise<Contender>>
