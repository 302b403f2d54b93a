import { PostgresDatastore } from 'cairnstore/postgres'
import pg from 'pg'
import { onTestFinished } from 'vitest'
import { freshName } from '../../support/servers.js'
import { closing } from './sharing.js'

/** What tests do with a server from `usePostgres`. Stores and pools reach it by `way`. */
export function postgresHelpers(server, way = server) {
  const optionsFor = (table = freshName()) => ({ connectionString: way.connectionString, table })
  return {
    optionsFor,
    storeWith: (options = optionsFor()) => closing(new PostgresDatastore(options)),
    blocked: async () => (await server.sql('SELECT FROM pg_locks WHERE NOT granted')).length,

    poolWith(config = {}) {
      const pool = new pg.Pool({ connectionString: way.connectionString, ...config })
      onTestFinished(() => pool.end())
      return pool
    },

    /** A transaction of the app's own, left open. */
    async begin(sql, connectionString = server.connectionString) {
      const client = new pg.Client(connectionString)
      await client.connect()
      onTestFinished(() => client.end())
      await client.query(`BEGIN; ${sql}`)
      return { query: (more) => client.query(more), commit: () => client.query('COMMIT') }
    },

    /** @param settings - What the role has in it, such as `lock_timeout = 100`. */
    async newDatabase({ how = '', settings = [] } = {}) {
      const name = freshName()
      await server.sql(`CREATE DATABASE ${name} TEMPLATE template0 ${how}`)
      for (const setting of settings) await server.sql(`ALTER ROLE CURRENT_USER IN DATABASE ${name} SET ${setting}`)
      const [connectionString, direct] = [way, server].map((each) => each.connectionString.replace(/postgres$/, name))
      return { name, connectionString, direct }
    },
  }
}
