// Uses both stores on disk in the current folder, on whatever runs it. It prints what it saw, as JSON.
// With the argument `try` it only opens them, and with `hold` it keeps them open until it is killed.

import process from 'node:process'
import { setTimeout } from 'node:timers/promises'
import { MountDatastore, check, gc, scrub } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore, MemoryDatastore } from 'cairnstore/level'

const backEnds = () => [new LevelDatastore('data'), new FlatfsDatastore('blocks')]
const outcome = (store) =>
  store.open().then(
    () => store.close().then(() => 'opened'),
    (error) => error.code,
  )
const opens = () => Promise.all(backEnds().map(outcome))

const [level, flatfs] = backEnds()
const store = new MountDatastore({ '/': level, '/blocks': flatfs })

if (process.argv.includes('try')) {
  console.log(JSON.stringify(await opens()))
} else if (process.argv.includes('hold')) {
  await store.put('/held', new Uint8Array(1))
  console.log('open')
  setInterval(() => store, 1000)
} else {
  for (const prefix of ['/users', '/blocks']) {
    for (let i = 0; i < 20; i++) await store.put(`${prefix}/K${i}`, new Uint8Array(1000).fill(i), { sync: i === 0 })
    await store.delete(`${prefix}/K0`)
  }
  const second = await opens()
  const findings = []
  for (const job of [check, scrub, gc]) findings.push(...(await job(store)).findings)
  await backup(store, 'all.backup')
  await store.close()

  await store.open()
  const copy = new MemoryDatastore()
  await restore('all.backup', copy)
  const keys = [(await store.queryKeys().toArray()).length, (await copy.queryKeys().toArray()).length]
  const values = (await store.getMany(['/users/K7', '/blocks/K9'])).map((value) => value[999])
  await store.close()
  // Runtimes differ from Node in how they finalize an addon's objects, and in whether timers still fire after its work.
  for (let turn = 0; turn < 5; turn++) await setTimeout(10).then(() => globalThis.Bun?.gc(true))
  console.log(JSON.stringify({ second, findings, keys, values }))
}
