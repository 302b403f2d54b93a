import { describe, vi } from 'vitest'
import { freshName, usePostgres } from '../support/servers.js'
import { testRaces } from '../transactions/racing.js'

const server = usePostgres()

describe.each(['sqlite', 'lmdb'])('%s', (type) => testRaces(() => ({ type, path: 'data' })))

describe('LevelDB, through a holder', () => testRaces(() => ({ type: 'level', path: 'data' }), { shared: true }))

describe('PostgreSQL', () => {
  testRaces(() => {
    vi.stubEnv('RACES_DATABASE', server.connectionString)
    return { type: 'postgres', table: freshName(), connectionStringEnv: 'RACES_DATABASE' }
  })
})
