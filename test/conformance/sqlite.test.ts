import { join } from 'node:path'
import { SqliteDatastore } from '../../examples/sqlite-datastore.js'
import { testMatrix } from './matrix.js'

testMatrix(({ location }) => new SqliteDatastore(join(location, 'store.db')))
