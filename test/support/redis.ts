import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Redis } from 'ioredis'
import { afterAll } from 'vitest'
import { LOOPBACK, reservePorts } from '../../bench/servers/ports.js'
import { Program } from '../../bench/servers/program.js'

/** A Redis server for the tests of this file. It is there at once, since conformance cases are tried as they are declared. */
export async function useRedis() {
  const [port] = await reservePorts(1)
  const endpoint = { host: LOOPBACK, port, password: 'dummy' }
  const folder = mkdtempSync(join(tmpdir(), 'cairnstore-redis-'))
  const settings = { bind: LOOPBACK, port: String(port), requirepass: endpoint.password, dir: folder, save: '' }
  const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value])
  const server = new Program('redis-server', flags, {}, 'SIGKILL')

  afterAll(async () => {
    await server.stop('SIGKILL')
    rmSync(folder, { recursive: true })
  })

  await server.ready(async () => {
    const client = new Redis({ ...endpoint, retryStrategy: () => null }).on('error', () => {})
    await client.ping().finally(() => client.disconnect())
  })

  return endpoint
}
