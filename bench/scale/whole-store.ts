// Does one piece of work that goes over a whole store. Counts the entries that it met, or the jobs that ran.

import { type Datastore, gc, scrub } from 'cairnstore'
import { backup } from 'cairnstore/backup'
import { report } from '../child-process.js'
import { scaleStack } from './scale-stack.js'

const [name = '', folder = ''] = process.argv.slice(2)

const WORK: Record<string, (store: Datastore) => Promise<number>> = {
  async scan(store) {
    let count = 0
    for await (const { value } of store.query()) if (value.length > 0) count++
    return count
  },
  scrub: async (store) => (await scrub(store)).ran.length,
  gc: async (store) => (await gc(store)).ran.length,
  backup: async (store) => (await backup(store, `${folder}.backup`)).entries,
}

const work = WORK[name]
if (!work) throw new Error(`There is no work named ${name}.`)
const store = scaleStack(folder)
await store.open()
await report(() => work(store))
await store.close()
