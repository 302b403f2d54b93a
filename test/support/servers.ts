import { afterAll, beforeAll } from 'vitest'
import { startMinio } from '../../bench/servers/minio.js'
import { startPgbouncer } from '../../bench/servers/pgbouncer.js'
import { startPostgres } from '../../bench/servers/postgres.js'
import { startSeaweedfs } from '../../bench/servers/seaweedfs.js'

/** A PostgreSQL server for the tests of this file. The result is filled in before the first of them. */
export const usePostgres = () => use(startPostgres)

/** The same for SeaweedFS. */
export const useS3 = () => use(startSeaweedfs)

export const useMinio = () => use(startMinio)

/** PgBouncer in front of a server from `usePostgres`. */
export const usePgbouncer = (postgres, mode: 'transaction' | 'session') => use(() => startPgbouncer(postgres, mode))

function use<T extends { stop(): Promise<void> }>(start: () => Promise<T>) {
  const server = {} as T
  beforeAll(async () => void Object.assign(server, await start()))
  afterAll(() => server.stop?.())
  return server
}

let named = 0

/** A name for a table or prefix that no other test of this file has. */
export const freshName = () => `store_${++named}`
