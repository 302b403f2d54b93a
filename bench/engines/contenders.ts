import { join } from 'node:path'
import Sqlite from 'better-sqlite3'
import { type Datastore, MountDatastore } from 'cairnstore'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { ClassicLevel } from 'classic-level'
import { LevelDatastore as DatastoreLevel } from 'datastore-level'
import { Key } from 'interface-datastore'
import { open as openLmdb } from 'lmdb'
import { defaultStack } from '../default-stack.js'

/** A store under test, with its default options, driven as its own manual says. `K` is its type of key. */
export interface Contender<K = unknown> {
  /** Not timed. */
  key(text: string): K
  get(key: K): unknown
  getMany(keys: K[]): unknown
  /** Visits the entries beneath the prefix one by one, and counts them. */
  count(prefix: string): Promise<number>
  put(key: K, value: Buffer): unknown
  putSynced(key: K, value: Buffer): unknown
  batch(entries: [K, Buffer][]): unknown
  close(): unknown
}

async function countAsync(entries: AsyncIterable<unknown> | Iterable<unknown>): Promise<number> {
  let count = 0
  for await (const entry of entries) if (entry) count++
  return count
}

async function countSync(entries: Iterable<unknown>): Promise<number> {
  let count = 0
  for (const entry of entries) if (entry) count++
  return count
}

async function cairnstore(store: Datastore): Promise<Contender<string>> {
  await store.open()
  return {
    key: (text) => text,
    get: (key) => store.get(key),
    getMany: (keys) => store.getMany(keys),
    count: (prefix) => countAsync(store.query({ prefix })),
    put: (key, value) => store.put(key, value),
    putSynced: (key, value) => store.put(key, value, { sync: true }),
    batch: (entries) => store.batch(entries.map(([key, value]) => ({ type: 'put', key, value }))),
    close: () => store.close(),
  }
}

async function datastoreLevel(folder: string): Promise<Contender<Key>> {
  const store = new DatastoreLevel(folder)
  await store.open()
  const synced = { sync: true, valueEncoding: 'view' }
  return {
    key: (text) => new Key(text),
    get: (key) => store.get(key),
    getMany: (keys) => countAsync(store.getMany(keys)),
    count: (prefix) => countAsync(store.query({ prefix: `${prefix}/` })),
    put: (key, value) => store.put(key, value),
    // It has no such option, so its users have to reach beneath it.
    putSynced: (key, value) => store.db.put(key.toString(), value, synced),
    batch(entries) {
      const batch = store.batch()
      for (const [key, value] of entries) batch.put(key, value)
      return batch.commit()
    },
    close: () => store.close(),
  }
}

async function classicLevel(folder: string): Promise<Contender<string>> {
  const db = new ClassicLevel<string, Buffer>(folder, { valueEncoding: 'buffer' })
  await db.open()
  return {
    key: (text) => text,
    get: (key) => db.getSync(key),
    getMany: (keys) => db.getMany(keys),
    count: (prefix) => countAsync(db.iterator({ gte: `${prefix}/`, lt: `${prefix}0` })),
    put: (key, value) => db.put(key, value),
    putSynced: (key, value) => db.put(key, value, { sync: true }),
    batch: (entries) => db.batch(entries.map(([key, value]) => ({ type: 'put', key, value }))),
    close: () => db.close(),
  }
}

async function lmdb(folder: string): Promise<Contender<string>> {
  const db = openLmdb<Buffer, string>({ path: join(folder, 'lmdb'), encoding: 'binary' })
  return {
    key: (text) => text,
    get: (key) => db.get(key),
    getMany: (keys) => keys.map((key) => db.get(key)),
    count: (prefix) => countSync(db.getRange({ start: `${prefix}/`, end: `${prefix}0` })),
    put: (key, value) => db.put(key, value),
    putSynced: (key, value) => db.put(key, value).then(() => db.flushed),
    batch: (entries) => db.batch(() => entries.map(([key, value]) => db.put(key, value))),
    close: () => db.close(),
  }
}

async function betterSqlite(folder: string): Promise<Contender<string>> {
  const db = new Sqlite(join(folder, 'data.sqlite'))
  db.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL')
  db.exec('CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID')
  const get = db.prepare('SELECT value FROM entries WHERE key = ?').pluck()
  const put = db.prepare('INSERT OR REPLACE INTO entries VALUES (?, ?)')
  const list = db.prepare('SELECT key, value FROM entries WHERE key >= ? AND key < ? ORDER BY key')
  return {
    key: (text) => text,
    get: (key) => get.get(key),
    getMany: db.transaction((keys: string[]) => keys.map((key) => get.get(key))),
    count: (prefix) => countSync(list.iterate(`${prefix}/`, `${prefix}0`)),
    put: (key, value) => put.run(key, value),
    putSynced(key, value) {
      db.pragma('synchronous = FULL')
      put.run(key, value)
      db.pragma('synchronous = NORMAL')
    },
    batch: db.transaction((entries: [string, Buffer][]) => entries.map(([key, value]) => put.run(key, value))),
    close: () => db.close(),
  }
}

/** Ours are the stacks that `cairnstore init` gives for each engine. */
export const CONTENDERS = {
  Default: (folder) => cairnstore(defaultStack(folder)),
  SQLite: (folder) => cairnstore(new MountDatastore({ '/': new SqliteDatastore(folder) })),
  LMDB: (folder) => cairnstore(new MountDatastore({ '/': new LmdbDatastore(folder) })),
  'datastore-level': datastoreLevel,
  'classic-level': classicLevel,
  lmdb,
  'better-sqlite3': betterSqlite,
} satisfies Record<string, (folder: string) => Promise<Contender>>

export type ContenderName = keyof typeof CONTENDERS

/** Each of our stacks, and the library beneath it. */
export const PAIRS = [
  ['Default', 'classic-level'],
  ['SQLite', 'better-sqlite3'],
  ['LMDB', 'lmdb'],
] as const
