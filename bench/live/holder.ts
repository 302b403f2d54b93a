// Holds a shared store in the folder given, until its parent hangs up.

import { LevelDatastore } from 'cairnstore/level'
import { SharedDatastore } from 'cairnstore/shared'

const [folder = ''] = process.argv.slice(2)
const store = new SharedDatastore(folder, () => new LevelDatastore(`${folder}/data`), { role: 'holder' })
await store.open()
process.on('disconnect', () => void store.close())
process.send?.('open')
