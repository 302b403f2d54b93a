// A composed app: sign-up with a unique email, logins that expire, and a counter.

import { randomUUID } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { CacheDatastore, ExpiringDatastore, MountDatastore, clear, gc, json, text, typed } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'

interface User {
  email: string
  name: string
}

const HOUR = 3_600_000
const folder = await mkdtemp(join(tmpdir(), 'cairnstore-accounts-'))
const store = new CacheDatastore(
  new MountDatastore({
    '/': new LevelDatastore(join(folder, 'data')),
    '/logins': new ExpiringDatastore(new LevelDatastore(join(folder, 'logins')), { ttlMs: HOUR }),
  }),
  { maxBytes: 16e6 },
)
const users = typed<User>(store, json)
const counters = typed<number>(store, json)
const logins = typed(store, text)

/** False if the email is taken. */
function signUp(user: User): Promise<boolean> {
  const key = `/users/${encodeURIComponent(user.email.toLowerCase())}`
  return users.transaction(async (tx) => {
    if (await tx.get(key)) return false
    tx.put(key, user)
    return true
  })
}

async function logIn(email: string, ttlMs?: number): Promise<string> {
  const token = randomUUID()
  await logins.put(`/logins/${token}`, email, { ttlMs })
  await counters.transaction(async (tx) => tx.put('/counters/logins', ((await tx.get('/counters/logins')) ?? 0) + 1))
  return token
}

async function whoIs(token: string): Promise<string> {
  return (await logins.get(`/logins/${token}`)) ?? 'nobody'
}

const email = 'user@example.com'
const signedUp = await Promise.all(['first', 'second', 'third'].map((name) => signUp({ email, name })))
console.log(`Sign-ups that got the email: ${signedUp.filter(Boolean).length} of ${signedUp.length}`)

const [lasting, brief] = await Promise.all([logIn(email), logIn(email, 20)])
await sleep(40)
console.log(`Logins counted: ${await counters.get('/counters/logins')}`)
console.log(`The lasting login is ${await whoIs(lasting)}; the brief one is ${await whoIs(brief)}`)

await gc(store) // deletes the expired login, then compacts both folders
console.log(`Logged out: ${await clear(store, { prefix: '/logins' })}`)

await store.close()
await rm(folder, { recursive: true })
