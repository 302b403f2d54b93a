import { json } from 'cairnstore'
import { lookup, total } from 'cairnstore/indexes'

export const ROUNDS = 15

/** Each is given a function that runs a transaction, and a name that no other racer has. */
export const TASKS = {
  /** In each round, inserts keys of its own while there are fewer than ten. */
  async fillSeats(transact, name) {
    for (let round = 0; round < ROUNDS; round++) {
      const insert = async (tx) => {
        const { length } = await tx.queryKeys({ prefix: `/seats/${round}` }).toArray()
        if (length < 10) tx.put(`/seats/${round}/${name}-${length}`, new Uint8Array())
        return length < 10
      }
      while (await transact(insert));
    }
    return []
  },

  /** Tries for 25 emails, at the same time as one racer in another process. Gives each new key, or the error's code. */
  async signUp(transact, name) {
    const outcomes = []
    for (let n = 0; n < 25; n++) {
      const key = `/users/${name}-${n}`
      const email = `${name < 'c' ? 'ab' : 'cd'}${name[1]}-${n}@example.org`
      const insert = (tx) => (tx.put(key, Buffer.from(JSON.stringify({ email }))), key)
      outcomes.push(await transact(insert).catch((error) => error.code))
    }
    return outcomes
  },

  /** At each table, seats guests of its own while the index has fewer than four there. */
  async fillTables(transact, name) {
    for (let table = 0; table < ROUNDS; table++) {
      const insert = async (tx) => {
        const query = { equals: [table] }
        const count =
          table % 2 ? (await total(tx, 'byTable', query)).count : (await lookup(tx, 'byTable', query).toArray()).length
        if (count < 4) tx.as(json).put(`/guests/${table}-${name}-${count}`, { table })
        return count < 4
      }
      while (await transact(insert));
    }
    return []
  },

  /** Adds 100 records to one total. */
  async runUpBill(transact, name) {
    for (let n = 0; n < 100; n++)
      await transact((tx) => tx.as(json).put(`/guests/${name}-${n}`, { table: 1, bill: 0.1 }))
    return []
  },

  /** Takes the oldest job until there is none, and gives their keys. */
  async consume(transact) {
    const taken = []
    const take = async (tx) => {
      const [job] = await tx.query({ prefix: '/jobs', limit: 1 }).toArray()
      if (job) tx.delete(job.key)
      return job?.key
    }
    for (let key; (key = await transact(take));) taken.push(key)
    return taken
  },
}
