// A composed app: sign-up with a unique email, sessions that expire, and a counter.

import { randomUUID } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  CacheDatastore,
  ExpiringDatastore,
  type FullTransaction,
  UniqueError,
  clear,
  expiresAt,
  gc,
  key,
  text,
  transaction,
  typed,
} from 'cairnstore'
import { cbor } from 'cairnstore/cbor'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'

interface User {
  email: string
  joined: Date
}

const MINUTE = 60_000
const HOUR = 60 * MINUTE
const folder = await mkdtemp(join(tmpdir(), 'cairnstore-accounts-'))
const store = new CacheDatastore(
  // With no default `ttlMs`, only the keys that are given one expire.
  new IndexingDatastore(new ExpiringDatastore(new LevelDatastore(folder)), {
    byEmail: { prefix: key('users'), codec: 'cbor', fields: ['email'], unique: true },
  }),
  { maxBytes: 16e6 },
)
const users = typed<User>(store, cbor)
/** Each holds the key of its user. */
const sessions = typed(store, text)
const LOGINS = key('counters', 'logins')

function startSession(tx: FullTransaction, userKey: string, ttlMs: number): string {
  const token = randomUUID()
  tx.as(text).put(key('sessions', token), userKey, { ttlMs })
  return token
}

/** Makes the user and a first session, both or neither. `undefined` if the email is taken. */
async function signUp(email: string): Promise<string | undefined> {
  const userKey = key('users', randomUUID())
  try {
    return await transaction(store, (tx) => {
      tx.as<User>(cbor).put(userKey, { email: email.toLowerCase(), joined: new Date() })
      return startSession(tx, userKey, HOUR)
    })
  } catch (error) {
    if (error instanceof UniqueError) return undefined
    throw error
  }
}

async function logIn(email: string, ttlMs = HOUR): Promise<string | undefined> {
  const [user] = await lookup(users, 'byEmail', { equals: [email.toLowerCase()] }).toArray()
  if (!user) return undefined
  return transaction(store, async (tx) => {
    const counters = tx.as<number>(cbor)
    counters.put(LOGINS, ((await counters.get(LOGINS)) ?? 0) + 1)
    return startSession(tx, user.key, ttlMs)
  })
}

async function whoIs(token: string): Promise<string> {
  const userKey = await sessions.get(key('sessions', token))
  const user = userKey === undefined ? undefined : await users.get(userKey)
  return user?.email ?? 'nobody'
}

const count = async (name: string): Promise<number> => (await store.queryKeys({ prefix: key(name) }).toArray()).length

const email = 'user@example.com'
const tries = await Promise.all([email, email, 'User@Example.com'].map(signUp))
const tokens = tries.filter((token) => token !== undefined)
console.log(`Sign-ups that got the email: ${tokens.length} of ${tries.length}`)
console.log(`Users: ${await count('users')}; sessions: ${await count('sessions')}`)

const [first = ''] = tokens
const [brief = ''] = await Promise.all([logIn(email, 20), logIn(email)])
await sleep(40)
console.log(`Logins counted: ${await typed<number>(store, cbor).get(LOGINS)}`)
const minutes = Math.ceil((((await expiresAt(store, key('sessions', first))) ?? 0) - Date.now()) / MINUTE)
console.log(
  `The first session is ${await whoIs(first)}, for ${minutes} minutes; the brief one is ${await whoIs(brief)}`,
)

await gc(store) // deletes the expired session, then compacts the folder
console.log(`Logged out: ${await clear(store, { prefix: key('sessions') })}`)

await store.close()
await rm(folder, { recursive: true })
