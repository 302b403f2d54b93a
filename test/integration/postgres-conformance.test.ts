import { PostgresDatastore } from 'cairnstore/postgres'
import { expect, test } from 'vitest'
import { runModel } from '../journal/model.js'
import { usePostgres } from '../support/servers.js'
import { RULED_OUT, testBareAndWrapped } from './postgres-and-s3.js'

const server = usePostgres()
const storeIn = (table) => new PostgresDatastore({ connectionString: server.connectionString, table })

testBareAndWrapped(({ id }) => storeIn(id), 0.5, RULED_OUT.postgres)

test.each([1, 2])('a journal agrees with its model (seed %i)', async (seed) => {
  const counts = await runModel({ seed, steps: 300, open: () => storeIn(`journal_${seed}`) })
  expect(counts.rollbacks).toBeGreaterThan(0)
})
