// An indexer that keeps balances and payments, backfills the final blocks, survives a fork across a restart, and feeds a replica over HTTP.
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Datastore, type FullTransaction, key, parseKey, typed } from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { type Block, BlockFollower, JournalDatastore } from 'cairnstore/journal'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'
import { remoteJournal, replicate, serveChanges } from 'cairnstore/replica'

interface Payment extends Block {
  to: string
  amount: bigint
}

const final: Payment[] = [{ number: 1, hash: '1', parentHash: '0', to: 'shop', amount: 10n }]
const before: Payment[] = [...final, { number: 2, hash: '2a', parentHash: '1', to: 'thief', amount: 99n }]
const after: Payment[] = [
  ...final,
  { number: 2, hash: '2b', parentHash: '1', to: 'shop', amount: 5n },
  { number: 3, hash: '3b', parentHash: '2b', to: 'bank', amount: 7n },
]

const indexed = (child: Datastore): Datastore =>
  new IndexingDatastore(child, { byPayee: { prefix: key('payments'), codec: 'cbor', fields: ['to', 'number'] } })

/** A balance is kept for each block that changed it, so an account's last key has the present one. */
async function apply(payment: Payment, tx: FullTransaction): Promise<void> {
  const { number, to, amount } = payment
  const balances = tx.as<bigint>(cbor)
  const [last] = await balances.query({ prefix: key('balances', to), reverse: true, limit: 1 }).toArray()
  balances.put(key('balances', to, number), (last?.value ?? 0n) + amount)
  tx.as(cbor).put(key('payments', number), payment)
}

async function summary(store: Datastore): Promise<string> {
  const history = typed<bigint>(store, cbor).query({ prefix: key('balances') })
  const present = new Map<string, bigint>()
  for await (const entry of history) present.set(parseKey(entry.key)[1] as string, entry.value)
  const balances = Array.from(present, ([account, balance]) => `${account} ${balance}`)
  const paid = await lookup(typed<Payment>(store, cbor), 'byPayee', { equals: ['shop'] }).toArray()
  return `${balances.join(', ')}; the shop was paid in ${paid.map(({ value }) => value.hash).join(' and ')}`
}

/** One run of the indexer, against a node that now has this chain. */
async function run(folder: string, chain: Payment[], replica: Datastore): Promise<void> {
  // The index lies beneath the journal, so a rollback keeps it right.
  await using journal = new JournalDatastore(indexed(new LevelDatastore(folder)), {
    onRollback: (number) => console.log(`Rolled back to block ${number}`),
  })
  const follower = new BlockFollower(journal, { apply, confirmations: 12 })
  const blockAt = (wanted: number): Payment | undefined => chain.find(({ number }) => number === wanted)
  // Final blocks go in many to a commit. On a later run, those that are stored already are passed over.
  const next = await follower.backfill(final)
  // The follower says which block it wants, so the same loop walks back to the fork and forward again.
  for (let block = blockAt(next ?? 1); block;) block = blockAt(await follower.handle(block))
  console.log(`At block ${(await journal.head()).id}: ${await summary(journal)}`)

  await using server = await serveChanges(journal)
  await replicate(remoteJournal(server.url), replica)
  console.log(`The replica has: ${await summary(replica)}`)
}

const folder = await mkdtemp(join(tmpdir(), 'cairnstore-indexer-'))
try {
  await using replica = indexed(new MemoryDatastore())
  await run(folder, before, replica)
  await run(folder, after, replica)
} finally {
  await rm(folder, { recursive: true })
}
