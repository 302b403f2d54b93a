// Wrote the sample beside it, in a built clone of 0.3.0 with better-sqlite3.
// Copy it to that clone's root, and give it an empty folder. It is kept to show what the sample holds.
import { cpSync, mkdirSync, readFileSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { gzipSync } from 'node:zlib'
import { generateIdentity, identityToRecipient } from 'age-encryption'
import { expiresAt, findCapability, gc, json } from 'cairnstore'
import { backup, restore } from 'cairnstore/backup'
import { initStore, openStore } from 'cairnstore/config'
import { lookupPage } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { replicate } from 'cairnstore/replica'

process.env.SAMPLE_KEYS = Buffer.alloc(32, 7).toString('base64')
process.chdir(process.argv[2])
mkdirSync('folders/repo', { recursive: true })
process.chdir('folders')

const stack = (...layers) => layers.reduceRight((child, wrapper) => ({ ...wrapper, child }))
const put = (key, value, ttlMs) => ({ type: 'put', key, value: json.encode(value), ttlMs })
const CENTURY_MS = 100 * 365 * 86_400_000
const indexing = {
  type: 'indexing',
  indexes: { byEmail: { prefix: '/users', codec: 'json', fields: ['email'], unique: true, plaintextKeys: true } },
}
const byUser = { prefix: '/', codec: 'json', fields: ['user'] }
const mounts = {
  '/': stack(
    ...[{ type: 'blobs', pieceBytes: 8 }, { type: 'journal' }, indexing, { type: 'compressed' }],
    ...[{ type: 'encrypted', keysEnv: 'SAMPLE_KEYS' }, { type: 'level', path: 'main' }],
  ),
  '/sessions': stack({ type: 'indexing', indexes: { byUser } }, { type: 'expiring' }, { type: 'sqlite', path: 'sessions' }),
  '/carts': stack({ type: 'expiring' }, { type: 'journal' }, { type: 'lmdb', path: 'carts' }),
}
const list = Object.entries(mounts).map(([mountpoint, store]) => ({ mountpoint, ...store }))
writeFileSync('repo/cairnstore.json', JSON.stringify({ version: 1, store: { type: 'mount', mounts: list } }))
await initStore('repo')

const store = await openStore('repo')
const find = (type) => findCapability(store, (each) => each.traits.type === type).map((each) => each.store)
const [[blobs], [journal, carts]] = [find('blobs'), find('journal')]
await blobs.writeBlob('photo', [Buffer.from('a blob of several pieces')])
const users = ['ann', 'bob', 'cy'].map((name) => put(`/users/${name}`, { email: `${name}@example.com` }))
const { token } = await journal.commit(users, { watermark: 1 })
const replica = new LevelDatastore('replica')
await replicate(journal, replica)
await backup(replica, 'replica.backup')
await replica.close()
const restored = new LevelDatastore('restored')
await restore('replica.backup', restored)
await restored.close()
await store.batch([put('/sessions/long', { user: 'ann' }, CENTURY_MS), put('/sessions/lasting', { user: 'ann' })])
await store.batch([put('/carts/ann', ['tea'], CENTURY_MS)])
await carts.commit([], { watermark: 1 })
await store.batch([put('/carts/ann', ['tea', 'milk'])])

const identity = await generateIdentity()
const recipients = [await identityToRecipient(identity)]
await backup(store, 'full.backup', { recipients })
await gc(store)
await journal.commit([put('/users/bob', { email: 'robert@example.com' })], { watermark: 2 })
await store.batch([put('/sessions/gone', { user: 'ann' }, 0)])
await backup(store, 'since.backup', { recipients, identities: [identity], base: 'full.backup' })
const { cursor } = await lookupPage(store, 'byEmail', { limit: 1 })
const deadline = await expiresAt(store, '/sessions/long')
// What a kill leaves.
await store.sync()
cpSync('repo', 'killed', { recursive: true })
await store.close()

const paths = readdirSync('.', { recursive: true }).sort()
const files = Object.fromEntries(paths.map((path) => [path, statSync(path).isFile() ? readFileSync(path, 'base64') : null]))
process.chdir('..')
rmSync('folders', { recursive: true })
writeFileSync('folders.json.gz', gzipSync(JSON.stringify({ files, token, cursor, identity, deadline }), { level: 9 }))
