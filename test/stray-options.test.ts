import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { PostgresDatastore } from 'cairnstore/postgres'
import { S3Datastore } from 'cairnstore/s3'
import { SqliteDatastore } from 'cairnstore/sqlite'
import { expect, test } from 'vitest'

// Most are options of the engine's own driver. To ignore one would leave data unsynced, writable or in clear.
test.each([
  ['sync', (stray) => new LevelDatastore('data', stray)],
  ['fsync', (stray) => new FlatfsDatastore('data', stray)],
  ['readonly', (stray) => new SqliteDatastore('data', stray)],
  ['encryptionKey', (stray) => new LmdbDatastore('data', stray)],
  ['ssl', (stray) => new PostgresDatastore({ connectionString: 'postgres://127.0.0.1/db', table: 'a', ...stray })],
  ['prefx', (stray) => new S3Datastore({ clientConfig: { endpoint: 'http://127.0.0.1' }, bucket: 'data', ...stray })],
])('a back end refuses the option %s by name', (name, create) => {
  expect(() => create({ [name]: undefined })).not.toThrow()
  expect(() => create({ [name]: true })).toThrow(
    expect.objectContaining({ code: 'ERR_INVALID_ARGUMENT', message: expect.stringContaining(`but no "${name}"`) }),
  )
})
