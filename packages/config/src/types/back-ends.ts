import type { Datastore } from '#core'
import type { FlatfsOptions } from '#flatfs'
import type { BuiltInType } from '../spec/stack-builder.js'

// Each package is imported when a spec names it, so a command pays only for the engines that it uses.

export async function levelAt(path: string): Promise<Datastore> {
  return new (await import('#level')).LevelDatastore(path)
}

export async function flatfsAt(path: string, options?: FlatfsOptions): Promise<Datastore> {
  return new (await import('#flatfs')).FlatfsDatastore(path, options)
}

export async function sqliteAt(path: string): Promise<Datastore> {
  return new (await import('#sqlite')).SqliteDatastore(path)
}

export async function lmdbAt(path: string): Promise<Datastore> {
  return new (await import('#lmdb')).LmdbDatastore(path)
}

/** The types of the back ends on this machine. */
export const BACK_ENDS = {
  level: (spec) => levelAt(spec.path()),
  memory: async () => new (await import('#level')).MemoryDatastore(),
  sqlite: (spec) => sqliteAt(spec.path()),
  lmdb: (spec) => lmdbAt(spec.path()),
  flatfs: (spec) =>
    flatfsAt(spec.path(), { sharding: spec.optional('sharding', 'string'), sync: spec.optional('sync', 'boolean') }),
} satisfies Record<string, BuiltInType>
