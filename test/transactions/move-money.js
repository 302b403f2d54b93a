// Moves money beside gc and snapshots until it is killed. Sends the balances in each snapshot to its parent.
import fc from 'fast-check'
import { gc, json, snapshot, typed } from 'cairnstore'
import { ACCOUNTS, balances, stackIn } from './bank.js'

const [folder, seed] = process.argv.slice(2)
const store = stackIn(folder)
const accounts = typed(store, json)
const account = fc.noBias(fc.nat(ACCOUNTS - 1)).map((number) => `/bank/${number}`)
const transfers = fc.sample(fc.tuple(account, account, fc.nat(30)), { seed: Number(seed), numRuns: 1000 })
let made = 0

async function transfer() {
  const [from, to, amount] = transfers[made++ % transfers.length]
  await accounts.transaction(async (tx) => {
    const balance = await tx.get(from)
    if (balance < amount) return
    tx.put(from, balance - amount)
    tx.put(to, (await tx.get(to)) + amount)
  })
}

async function audit() {
  const view = await snapshot(store)
  const seen = await balances(view)
  await view.close()
  await new Promise((resolve) => process.send(seen, resolve))
}

async function forever(step) {
  for (;;) await step()
}

process.on('disconnect', () => process.exit(1))
await Promise.all([...Array(8).fill(transfer), audit, () => gc(store)].map(forever))
