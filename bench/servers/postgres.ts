import { chown, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import pg from 'pg'
import { LOOPBACK, reservePorts } from './ports.js'
import { Program, startOrStop, unprivilegedUser } from './program.js'

/** A PostgreSQL server of our own, on loopback. */
export interface PostgresServer {
  connectionString: string
  password: string
  dataFolder: string
  /** Runs SQL on a connection of its own, and gives the rows. */
  sql(text: string, values?: unknown[]): Promise<Record<string, unknown>[]>
  /** Stops the server, runs `whileDown`, and starts it again. A crash leaves it to recover from its log. */
  restart(options?: { crash?: boolean; whileDown?: () => unknown }): Promise<void>
  /** Stops the server and removes its data. */
  stop(): Promise<void>
}

const PASSWORD = 'loopback-only-password'

/** Needs `initdb` and `postgres` on PATH. */
export async function startPostgres(): Promise<PostgresServer> {
  const folder = await mkdtemp(join(tmpdir(), 'cairnstore-postgres-'))
  const dataFolder = join(folder, 'data')
  const [port] = await reservePorts(1)
  const connectionString = `postgres://cairn:${PASSWORD}@${LOOPBACK}:${port}/postgres`
  const user = unprivilegedUser()
  const spawning = { ...user, cwd: folder }
  let server: Program | undefined

  const sql = sqlOn(connectionString)
  const start = (): Promise<void> => {
    const args = ['-D', dataFolder, '-p', String(port), '-h', LOOPBACK, '-k', '']
    server = new Program('postgres', args, spawning, 'SIGQUIT')
    return server.ready(() => sql('SELECT'))
  }
  const stop = async (): Promise<void> => {
    await server?.stop('SIGQUIT')
    await rm(folder, { recursive: true, force: true })
  }

  await startOrStop(async () => {
    if (user) await chown(folder, user.uid, user.gid)
    await writeFile(join(folder, 'password'), PASSWORD, { mode: 0o644 })
    const access = ['--username=cairn', '--pwfile=password', '--auth=scram-sha-256']
    const contents = ['--encoding=UTF8', '--locale=C', '--data-checksums', '--no-sync']
    await new Program('initdb', ['-D', dataFolder, ...access, ...contents], spawning, 'SIGTERM').succeeded()
    await start()
  }, stop)
  const restart: PostgresServer['restart'] = async ({ crash = false, whileDown } = {}) => {
    await server?.stop(crash ? 'SIGQUIT' : 'SIGINT')
    try {
      await whileDown?.()
    } finally {
      await start()
    }
  }
  return { connectionString, password: PASSWORD, dataFolder, sql, restart, stop }
}

export function sqlOn(connectionString: string): PostgresServer['sql'] {
  return async (text, values) => {
    const client = new pg.Client({ connectionString }).on('error', () => {})
    await client.connect()
    try {
      return (await client.query<Record<string, unknown>>(text, values)).rows
    } finally {
      await client.end()
    }
  }
}
