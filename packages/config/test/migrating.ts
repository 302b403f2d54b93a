import { readFileSync, readdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { json, scrub } from 'cairnstore'
import { blobsOf } from 'cairnstore/blobs'
import { initStore, openStore } from 'cairnstore/config'
import { lookup } from 'cairnstore/indexes'
import { journalOf } from 'cairnstore/journal'
import { expect } from 'vitest'
import { folderWithSpec, wrap } from './specs.js'

export const SECRET = 'a-clear-text-secret'
export const KEYS = Buffer.alloc(32, 9).toString('base64')
const DEADLINE = 4_000_000_000_000
const BY_TAG = { byTag: { prefix: '/users', codec: 'json', fields: ['tag'], plaintextKeys: true } }

export const encrypted = (child) => wrap('encrypted', child, { keysEnv: 'MIGRATE_KEYS' })
export const everything = (child) =>
  wrap('blobs', wrap('journal', wrap('indexing', wrap('expiring', child), { indexes: BY_TAG })), { pieceBytes: 4096 })

export function editSpec(folder, store, more = {}) {
  writeFileSync(join(folder, 'cairnstore.json'), JSON.stringify({ version: 1, ...more, store }, null, 2))
}

const userAt = (at) => ({
  key: `/users/${10_000 + at}`,
  value: json.encode({ tag: at % 7, note: `${SECRET} ${at}` }),
  ...(at % 3 === 0 && { expiresAt: DEADLINE + at }),
})
const PHOTO = Buffer.from(SECRET.repeat(2000))

/** A folder with `everything` over this back end: deadlines, a blob, an index, and a history with two commits. */
export async function fullStore(backEnd, users = 50) {
  const folder = folderWithSpec(everything(backEnd))
  await initStore(folder)
  await using store = await openStore(folder)
  await blobsOf(store).writeBlob('photo', PHOTO)
  const puts = Array.from({ length: users }, (_, at) => ({ type: 'put', ...userAt(at) }))
  await journalOf(store).commit(puts, { watermark: 1 })
  await journalOf(store).commit([{ type: 'put', key: '/last', value: json.encode(SECRET) }], {
    watermark: 2,
    id: 'two',
  })
  return folder
}

export async function expectFull(store, users = 50) {
  const all = Array.from({ length: users }, (_, at) => userAt(at))
  const shown = (entries) =>
    entries.map(({ key, value, expiresAt }) => `${key} ${Buffer.from(value)} ${expiresAt}`).join()
  expect(shown(await store.query({ prefix: '/users' }).toArray())).toBe(shown(all))
  expect(shown(await lookup(store, 'byTag', { equals: [3] }).toArray())).toBe(
    shown(all.filter((_, at) => at % 7 === 3)),
  )
  expect(PHOTO.equals(await buffer(blobsOf(store).readBlob('photo')))).toBe(true)
  expect(await journalOf(store).head()).toMatchObject({ watermark: 2, id: 'two' })
  expect((await scrub(store)).findings).toEqual([])
}

/** The files beneath the folder that hold the secret in clear. */
export function leaksIn(folder) {
  const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile())
  return files
    .map(({ parentPath, name }) => join(parentPath, name))
    .filter((path) => readFileSync(path).includes(SECRET))
}
