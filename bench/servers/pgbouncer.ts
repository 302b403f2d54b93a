import { chmod, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { LOOPBACK, reservePorts } from './ports.js'
import { type PostgresServer, sqlOn } from './postgres.js'
import { Program, startOrStop, unprivilegedUser } from './program.js'

/** Starts PgBouncer on loopback, in front of every database of the server. Needs `pgbouncer` on PATH. */
export async function startPgbouncer(
  postgres: PostgresServer,
  mode: 'transaction' | 'session',
): Promise<Pick<PostgresServer, 'connectionString' | 'stop'>> {
  const folder = await mkdtemp(join(tmpdir(), 'cairnstore-pgbouncer-'))
  const url = new URL(postgres.connectionString)
  const [port] = await reservePorts(1)
  const settings = [
    '[databases]',
    `* = host=${LOOPBACK} port=${url.port}`,
    '[pgbouncer]',
    `listen_addr = ${LOOPBACK}`,
    `listen_port = ${port}`,
    'unix_socket_dir =',
    'auth_type = scram-sha-256',
    'auth_file = users',
    `pool_mode = ${mode}`,
    'default_pool_size = 80',
    // A client's next transaction then gets another server connection, as it would under load.
    'server_round_robin = 1',
  ]
  await chmod(folder, 0o755)
  await writeFile(join(folder, 'users'), `"${url.username}" "${postgres.password}"\n`, { mode: 0o644 })
  await writeFile(join(folder, 'pgbouncer.ini'), `${settings.join('\n')}\n`, { mode: 0o644 })
  url.port = String(port)

  const pooler = new Program('pgbouncer', ['pgbouncer.ini'], { ...unprivilegedUser(), cwd: folder }, 'SIGKILL')
  const stop = async (): Promise<void> => {
    await pooler.stop('SIGKILL')
    await rm(folder, { recursive: true, force: true })
  }
  await startOrStop(() => pooler.ready(() => sqlOn(url.href)('SELECT')), stop)
  return { connectionString: url.href, stop }
}
