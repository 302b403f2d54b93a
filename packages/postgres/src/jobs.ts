import { setTimeout as sleep } from 'node:timers/promises'
import { IOError, type JobOptions, type JobResult } from '#core'
import { onAbort } from '#kit'
import { type Run, statement } from './round-trip.js'
import type { Server } from './server.js'
import { lockNumber } from './session.js'

const LOCK_PAUSE_MS = 100
/** All traffic queues behind a rewrite that waits for its lock, as it would for a running `pg_dump`. */
const REWRITE_LOCK_TIMEOUT = statement(`SET lock_timeout = '5s'`)
const NO_TIMEOUT = statement('SET statement_timeout = 0')
/** Stops a long statement whose client has gone, be it killed or aborted. A server on Windows refuses it. */
const WATCH_CLIENT = statement(`SET client_connection_check_interval = '250ms'`)
const SIZE = statement('SELECT pg_total_relation_size($1::regclass)')
const MAY_VACUUM = statement(`
  SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE') OR CASE
    WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(pg_class.oid, 'MAINTAIN') END
  FROM pg_class, pg_database WHERE pg_class.oid = $1::regclass AND datname = current_database()`)

/** Runs a job once no other process runs one. It works on the connection that holds the lock, so both end together. */
export async function asOnlyJob(
  server: Server,
  table: string,
  { signal }: JobOptions,
  job: (run: Run) => Promise<JobResult>,
): Promise<JobResult> {
  const session = await server.openSession()
  const stopListening = onAbort(signal, () => void session.close())
  try {
    await session.settle()
    await session.run([[NO_TIMEOUT]])
    await session.run([[WATCH_CLIENT]]).catch(() => {})
    while (!(await session.tryLock(lockNumber('job', table)))) {
      await sleep(LOCK_PAUSE_MS * Math.random(), undefined, { signal })
    }
    return await job(session.run)
  } finally {
    stopListening()
    await session.close()
  }
}

/** The bytes of the table, with its index and its large values. */
export async function sizeOfTable(run: Run, table: string): Promise<number> {
  const [row] = await run([[SIZE, table]])
  return Number(row?.[0])
}

export async function vacuum(run: Run, table: string, where: string, options: JobOptions): Promise<JobResult> {
  const [allowed] = await run([[MAY_VACUUM, table]])
  // The server would skip the table with a warning, and report success.
  if (allowed?.[0] !== 't') throw new IOError(`${where}: this role may not vacuum it. Run gc as the table's owner.`)
  options.onProgress?.({ done: 0, total: 1 })
  const before = await sizeOfTable(run, table)
  if (options.full) await run([[REWRITE_LOCK_TIMEOUT]])
  await run([[statement(`VACUUM (${options.full ? 'FULL, ' : ''}ANALYZE) ${table}`)]])
  const freedBytes = Math.max(0, before - (await sizeOfTable(run, table)))
  options.onProgress?.({ done: 1, total: 1 })
  if (options.full) return { freedBytes }
  return {
    freedBytes,
    notes: ['Space inside the table is kept for new rows. A gc with the option full gives it back.'],
  }
}
