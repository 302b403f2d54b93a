import type { Datastore } from '#core'
import type { FlatfsOptions } from '#flatfs'
import type { LevelOptions } from '#level'
import type { BuiltInType } from '../spec/stack-builder.js'
import type { StoreSpec } from '../spec/store-spec.js'

interface Margined {
  minFreeBytes?: number | undefined
}

// Each package is imported when a spec names it, so a command pays only for the engines that it uses.

export async function levelAt(path: string, options?: LevelOptions): Promise<Datastore> {
  return new (await import('#level')).LevelDatastore(path, options)
}

export async function flatfsAt(path: string, options?: FlatfsOptions): Promise<Datastore> {
  return new (await import('#flatfs')).FlatfsDatastore(path, options)
}

export async function sqliteAt(path: string, options?: Margined): Promise<Datastore> {
  return new (await import('#sqlite')).SqliteDatastore(path, options)
}

export async function lmdbAt(path: string, options?: Margined): Promise<Datastore> {
  return new (await import('#lmdb')).LmdbDatastore(path, options)
}

function marginOf(spec: StoreSpec): Margined {
  return { minFreeBytes: spec.optional('minFreeBytes', 'number') }
}

/** The types of the back ends on this machine. */
export const BACK_ENDS = {
  level: (spec) =>
    levelAt(spec.path(), { ...marginOf(spec), ignoreOtherKeys: spec.optional('ignoreOtherKeys', 'boolean') }),
  memory: async () => new (await import('#level')).MemoryDatastore(),
  sqlite: (spec) => sqliteAt(spec.path(), marginOf(spec)),
  lmdb: (spec) => lmdbAt(spec.path(), marginOf(spec)),
  flatfs: (spec) =>
    flatfsAt(spec.path(), {
      sharding: spec.optional('sharding', 'string'),
      sync: spec.optional('sync', 'boolean'),
      ...marginOf(spec),
    }),
} satisfies Record<string, BuiltInType>
