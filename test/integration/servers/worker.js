// One of several processes that share a store. Usage: worker.js <task> <name> <the store's options as JSON>
import { exclusive, gc, scrub, snapshot, transaction } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { PostgresDatastore } from 'cairnstore/postgres'
import { S3Datastore } from 'cairnstore/s3'

const [task, name, json] = process.argv.slice(2)
const { writes = 0, increments = 0, ...options } = JSON.parse(json)
const store = options.table ? new PostgresDatastore(options) : new S3Datastore(options)
const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms)
/** The clock is one for all processes. */
const now = () => Number(process.hrtime.bigint() / 1000n)

const tasks = {
  /** Prints when each of its jobs was surely running. */
  async share() {
    const spans = []
    const write = async () => {
      for (let n = 0; n < writes; n++) await store.put(`/${name}/${n}`, Buffer.from(`${name} ${n}`))
    }
    const increment = async () => {
      for (let n = 0; n < increments; n++) {
        const addOne = async (tx) =>
          tx.put('/count', Buffer.from(`${Number(Buffer.from((await tx.get('/count')) ?? '0')) + 1}`))
        await transaction(store, addOne)
      }
    }
    const collect = async () => {
      for (let n = 0; n < 4; n++) {
        const times = []
        await gc(store, { full: n === 2, onProgress: () => (times.push(now()), block(50), times.push(now())) })
        spans.push([times[0], times.at(-1)])
      }
    }
    await store.open()
    console.log('ready')
    await new Promise((resolve) => process.stdin.on('end', resolve).resume())
    await Promise.all([write(), increment(), collect()])
    console.log(JSON.stringify(spans))
    await store.close()
  },

  /** Increments one key in transactions, and another inside `exclusive`. Prints the codes of the calls that failed. */
  async count() {
    const plusOne = (value) => Buffer.from(`${Number(Buffer.from(value ?? '0')) + 1}`)
    const failures = []
    await store.open()
    console.log('ready')
    await new Promise((resolve) => process.stdin.on('end', resolve).resume())
    for (let n = 0; n < increments; n++) {
      const addOne = async (tx) => tx.put('/count', plusOne(await tx.get('/count')))
      await transaction(store, addOne).catch(({ code }) => failures.push(code))
    }
    for (let n = 0; n < writes; n++) {
      await exclusive(store, async () => {
        const value = await store.get('/turns')
        block(50)
        await store.put('/turns', plusOne(value))
      })
    }
    console.log(JSON.stringify(failures))
    await store.close()
  },

  /** Stays inside a job until it is killed. */
  async hang() {
    await scrub(store, { onProgress: () => (console.log('ready'), block(Infinity)) })
  },

  /** Closes nothing. */
  async leave() {
    const journal = new JournalDatastore(store)
    await journal.put(`/${name}`, Buffer.from(name))
    const view = await snapshot(journal)
    console.log('ready')
    await new Promise((resolve) => process.stdin.on('end', resolve).resume())
    console.log(JSON.stringify(await view.queryKeys().toArray()))
  },

  /** Writes through a journal, and keeps it open until it is killed. */
  async journal() {
    await new JournalDatastore(store).put(`/${name}`, Buffer.from(name))
    console.log('ready')
    block(Infinity)
  },
}

await tasks[task]()
