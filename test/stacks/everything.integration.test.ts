import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { json, typed } from 'cairnstore'
import { blobsOf } from 'cairnstore/blobs'
import { initStore, openStore } from 'cairnstore/config'
import { lookup } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { PostgresDatastore } from 'cairnstore/postgres'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { mkdirSync, writeFileSync } from 'node:fs'
import { describe, expect, test } from 'vitest'
import { tempFolder } from '../support/folders.js'
import { freshName, usePostgres } from '../support/servers.js'
import { EVERYTHING } from './layers.js'
import { Model } from './model.js'
import { stopClock } from './random.js'

const postgres = usePostgres()
const BACK_ENDS = {
  level: (folder) => new LevelDatastore(`${folder}/data`),
  sqlite: (folder) => new SqliteDatastore(`${folder}/data`),
  postgres: (_folder, table) => new PostgresDatastore({ connectionString: postgres.connectionString, table }),
}

describe.each(Object.entries(BACK_ENDS))('on %s', (_, backEnd) => {
  test.each([
    ['in one process', [], 1],
    ['as a guest', ['guest'], 2],
  ])('the stack with everything matches the model %s', async (_how, top, seed) => {
    stopClock()
    const [root, id] = [tempFolder(), freshName()]
    const places = (name) => {
      const folder = `${root}/${name}`
      mkdirSync(folder, { recursive: true })
      return { folder, backEnd: () => backEnd(folder, `${id}_${name}`) }
    }
    const model = new Model([...top, ...EVERYTHING], places, seed)
    await model.open()
    await model.run(200).finally(() => model.close())
    expect(Object.keys(model.done)).toHaveLength(16)
  })
})

test('three processes sign up the same users, each with a session and a picture', async () => {
  const folder = tempFolder()
  const indexes = { byEmail: { prefix: '/', codec: 'json', fields: ['email'], unique: true } }
  const store = [
    { type: 'blobs' },
    { type: 'journal' },
    { type: 'indexing', indexes },
    { type: 'expiring' },
  ].reduceRight((child, wrapper) => ({ ...wrapper, child }), { type: 'level', path: 'data' })
  writeFileSync(`${folder}/cairnstore.json`, JSON.stringify({ version: 1, shared: true, store }))
  await initStore(folder)
  const program = `
    import { json, transaction, typed } from 'cairnstore'
    import { blobsOf } from 'cairnstore/blobs'
    import { openStore } from 'cairnstore/config'
    const store = await openStore(process.argv[1])
    for (let email = 0; email < 20; email++) {
      const id = process.pid + '-' + email
      await transaction(typed(store, json), async (tx) => {
        tx.put('/users/' + id, { email, earlier: (await tx.queryKeys({ prefix: '/sessions' }).toArray()).length })
        tx.put('/sessions/' + id, {}, { expiresAt: 4e12 })
      }).then(() => blobsOf(store).writeBlob(id, [Buffer.from(id)]), (error) => { if (error.code !== 'ERR_UNIQUE') throw error })
    }
    await store.close()`
  {
    await using _ = await openStore(folder)
    const signUp = () => promisify(execFile)(process.execPath, ['--input-type=module', '--eval', program, folder])
    await Promise.all([signUp(), signUp(), signUp()])
  }

  await using reopened = await openStore(folder)
  const users = await lookup(typed(reopened, json), 'byEmail').toArray()
  expect(users.map(({ value }) => value)).toEqual(Array.from({ length: 20 }, (_, at) => ({ email: at, earlier: at })))
  expect(await blobsOf(reopened).listBlobs().toArray()).toHaveLength(20)
  const listed = []
  for await (const { changes = [] } of reopened.changes({ prefix: '/sessions' })) listed.push(...changes)
  expect(listed.map(({ expiresAt }) => expiresAt)).toEqual(Array(20).fill(4e12))
})
