// Three ways to index users who are stored already, and to find a team's first 20.

import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { type Operation, json, typed } from 'cairnstore'
import { IndexingDatastore, lookup } from 'cairnstore/indexes'
import { ClassicLevel } from 'classic-level'
import { defaultStack } from '../default-stack.js'
import { INDEXES, type User, fill } from './users.js'

export const ROWS = 20

export interface Contender {
  build(): unknown
  lookup(team: number): User[] | Promise<User[]>
  close(): unknown
}

type Put = Operation & { type: 'put' }

async function cairnstore(folder: string, count: number): Promise<Contender> {
  const plain = defaultStack(folder)
  await fill((puts) => plain.batch(puts), count).finally(() => plain.close())
  let beneath = plain
  const store = defaultStack(folder, (child) => new IndexingDatastore((beneath = child), INDEXES))
  const users = typed<User>(store, json)
  // The others do not count the opening of their files either.
  await beneath.open()
  return {
    build: () => store.open(),
    lookup: async (team) =>
      (await lookup(users, 'byTeam', { equals: [team], limit: ROWS }).toArray()).map(({ value }) => value),
    close: () => store.close().then(() => beneath.close()),
  }
}

/** As short and quick as it gets: it looks for no duplicate, and could not go on after a crash. */
async function classicLevel(folder: string, count: number): Promise<Contender> {
  const db = new ClassicLevel(folder)
  await fill((puts) => db.batch<string, Uint8Array>(puts, { valueEncoding: 'view' }), count)
  await db.close()
  await db.open()
  const padded = (number: number): string => String(number).padStart(10, '0')
  return {
    async build(): Promise<void> {
      const records = db.iterator({ gte: '/users/', lt: '/users0', highWaterMarkBytes: 1 << 20 })
      for (let some; (some = await records.nextv(1000)).length > 0;) {
        const batch = db.batch()
        for (const [key, value] of some) {
          const { email, team, joined } = JSON.parse(value) as User
          batch.put(`/byEmail/${email}`, key).put(`/byTeam/${padded(team)}/${padded(joined)}${key}`, key)
        }
        await batch.write()
      }
      await records.close()
    },
    async lookup(team): Promise<User[]> {
      const prefix = `/byTeam/${padded(team)}`
      const keys = await db.values({ gte: `${prefix}/`, lt: `${prefix}0`, limit: ROWS }).all()
      return (await db.getMany(keys)).map((value) => JSON.parse(value as string) as User)
    },
    close: () => db.close(),
  }
}

async function betterSqlite(folder: string, count: number): Promise<Contender> {
  const db = new Sqlite(join(folder, 'data.sqlite'))
  db.exec(
    'PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE users (key TEXT PRIMARY KEY, value TEXT)',
  )
  const insert = db.prepare('INSERT INTO users VALUES (?, ?)')
  await fill(
    db.transaction((puts: Put[]) => puts.map(({ key, value }) => insert.run(key, Buffer.from(value).toString()))),
    count,
  )
  const select = db
    .prepare(`SELECT value FROM users WHERE value ->> 'team' = ? ORDER BY value ->> 'joined' LIMIT ${ROWS}`)
    .pluck()
  return {
    build: () =>
      db.exec(`CREATE UNIQUE INDEX byEmail ON users (value ->> 'email');
        CREATE INDEX byTeam ON users (value ->> 'team', value ->> 'joined')`),
    lookup: (team) => select.all(team).map((value) => JSON.parse(value as string) as User),
    close: () => db.close(),
  }
}

/** Each stores so many users, with no index yet. */
export const CONTENDERS = { cairnstore, 'classic-level': classicLevel, 'better-sqlite3': betterSqlite }
