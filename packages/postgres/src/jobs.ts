import { setTimeout as sleep } from 'node:timers/promises'
import { IOError, type JobOptions, type JobResult, LockedError } from '#core'
import { type ProcessLock, abortable, onAbort } from '#kit'
import { type Run, statement } from './round-trip.js'
import type { Server } from './server.js'
import { type Session, lockNumber } from './session.js'

const LOCK_PAUSE_MS = 100
/** All traffic queues behind a rewrite that waits for its lock, as it would for a running `pg_dump`. */
const REWRITE_LOCK_TIMEOUT = statement(`SET lock_timeout = '5s'`)
const NO_TIMEOUT = statement('SET statement_timeout = 0')
/** Stops a long statement whose client has gone, be it killed or aborted. A server on Windows refuses it. */
const WATCH_CLIENT = statement(`SET client_connection_check_interval = '250ms'`)
/** Tells this database from one of the same name on another server, and needs no privilege. */
const DATABASE = statement(`SELECT current_database() || ' ' || extract(epoch FROM pg_postmaster_start_time())`)
const SIZE = statement('SELECT pg_total_relation_size($1::regclass)')
const MAY_VACUUM = statement(`
  SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE') OR CASE
    WHEN current_setting('server_version_num')::int >= 170000 THEN has_table_privilege(pg_class.oid, 'MAINTAIN') END
  FROM pg_class, pg_database WHERE pg_class.oid = $1::regclass AND datname = current_database()`)

/** Runs a job on a connection of its own, which ends if the signal aborts. */
export async function withJobSession<T>(
  server: Server,
  signal: AbortSignal | undefined,
  job: (session: Session) => Promise<T>,
): Promise<T> {
  const session = await server.openSession()
  const stopListening = onAbort(signal, () => void session.close())
  try {
    await session.settle()
    await session.run([[NO_TIMEOUT]])
    await session.run([[WATCH_CLIENT]]).catch(() => {})
    return await job(session)
  } finally {
    stopListening()
    await session.close()
  }
}

/** Waits until no other process runs a job. The lock ends with the session. */
export async function lockJobs(session: Session, table: string, signal: AbortSignal | undefined): Promise<void> {
  while (!(await session.tryLock(lockNumber('job', table)))) {
    await sleep(LOCK_PAUSE_MS * Math.random(), undefined, { signal })
  }
}

/** The jobs' lock, as `exclusive` takes it. */
export async function processLockOf(server: Server, table: string): Promise<ProcessLock> {
  const [database] = await server.run([[DATABASE]])
  const hold: ProcessLock['hold'] = async (signal, run) => {
    const session = await server.openSession()
    const held = new AbortController()
    const stopListening = onAbort(signal, (reason) => held.abort(reason))
    try {
      await abortable(
        session.settle().then(() => lockJobs(session, table, signal)),
        signal,
      )
      session.onEnd = () =>
        held.abort(
          new LockedError(`${server.where}: exclusive lost its connection, and with it its lock. Run it again.`),
        )
      const result = await run(held.signal)
      // A connection may have broken without a word.
      await session.run([]).catch(() => session.close())
      if (session.ended) held.signal.throwIfAborted()
      return result
    } finally {
      stopListening()
      session.onEnd = undefined
      await session.close()
    }
  }
  return { name: `postgres ${table} in ${String(database?.[0])}`, hold }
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
    notes: ['Space inside the table is kept for new rows. A gc with the option full gives that space back.'],
  }
}
