// Migrates the folder that it is given.

import { migrateStore } from 'cairnstore/config'
import { report } from '../child-process.js'

await report(async () => (await migrateStore(process.argv[2] as string)).bytes)
