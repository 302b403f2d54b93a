import { join } from 'node:path'
import { SqliteDatastore } from '../../examples/dist/sqlite-datastore.js'

export const create = (location) => new SqliteDatastore(join(location, 'store.db'))
