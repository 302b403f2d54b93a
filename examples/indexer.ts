// An indexer that keeps balances, survives a fork across a restart, and feeds a replica over HTTP.
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Datastore, type Transaction, json, typed } from 'cairnstore'
import { type Block, BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { remoteJournal, replicate, serveChanges } from 'cairnstore/replica'

interface Payment extends Block {
  to: string
  amount: number
}

const shared: Payment[] = [{ number: 1, hash: '1', parentHash: '0', to: 'shop', amount: 10 }]
const before: Payment[] = [...shared, { number: 2, hash: '2a', parentHash: '1', to: 'thief', amount: 99 }]
const after: Payment[] = [
  ...shared,
  { number: 2, hash: '2b', parentHash: '1', to: 'shop', amount: 5 },
  { number: 3, hash: '3b', parentHash: '2b', to: 'bank', amount: 7 },
]

async function apply({ to, amount }: Payment, tx: Transaction): Promise<void> {
  const stored = await tx.get(`/balances/${to}`)
  tx.put(`/balances/${to}`, json.encode((stored ? Number(json.decode(stored)) : 0) + amount))
}

async function balances(store: Datastore): Promise<string> {
  const entries = await typed(store, json).query({ prefix: '/balances' }).toArray()
  return entries.map(({ key, value }) => `${key.slice('/balances/'.length)} ${Number(value)}`).join(', ')
}

/** One run of the indexer, against a node that now has this chain. */
async function run(folder: string, chain: Payment[], replica: Datastore): Promise<void> {
  await using journal = new JournalDatastore(new LevelDatastore(folder), {
    onRollback: (number) => console.log(`Rolled back to block ${number}`),
  })
  const follower = new BlockFollower(journal, { apply, confirmations: 12 })
  const blockAt = (wanted: number): Payment | undefined => chain.find(({ number }) => number === wanted)
  // The follower says which block it wants, so the same loop walks back to the fork and forward again.
  for (let block = blockAt((await follower.next()) ?? 1); block;) block = blockAt(await follower.handle(block))
  console.log(`At block ${(await journal.head()).id}: ${await balances(journal)}`)

  await using server = await serveChanges(journal)
  await replicate(remoteJournal(server.url), replica)
  console.log(`The replica has: ${await balances(replica)}`)
}

const folder = await mkdtemp(join(tmpdir(), 'cairnstore-indexer-'))
try {
  await using replica = new MemoryDatastore()
  await run(folder, before, replica)
  await run(folder, after, replica)
} finally {
  await rm(folder, { recursive: true })
}
