import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { conform } from '../support/conformance.js'

await conform({ create: () => new MemoryDatastore(), wrap: (child) => new JournalDatastore(child), scale: 0.1 })
