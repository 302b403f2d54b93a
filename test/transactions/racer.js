// One of several processes that race on a store. Usage: racer.js <folder> <task> <name> <how many at once>

import { once } from 'node:events'
import { transaction } from 'cairnstore'
import { openStore } from 'cairnstore/config'
import { TASKS } from './races.js'

const [folder, task, name, count] = process.argv.slice(2)
const store = await openStore(folder)
let runs = 0
const counted = (fn) => transaction(store, (tx) => (runs++, fn(tx)))

console.log('ready')
await once(process.stdin.resume(), 'end')
const results = await Promise.all(Array.from({ length: Number(count) }, (_, n) => TASKS[task](counted, `${name}${n}`)))
await store.close()
console.log(JSON.stringify({ runs, results: results.flat() }))
