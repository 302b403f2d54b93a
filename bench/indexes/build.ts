// Builds both indexes over the users in the given folder.

import { IndexingDatastore } from 'cairnstore/indexes'
import { LevelDatastore } from 'cairnstore/level'
import { report } from '../child-process.js'
import { INDEXES } from './users.js'

await using level = new LevelDatastore(process.argv[2] ?? '')
await level.open()
await using store = new IndexingDatastore(level, INDEXES)
await report(() => store.open().then(() => Object.keys(INDEXES).length))
