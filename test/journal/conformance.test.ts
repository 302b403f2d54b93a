import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { testConformance } from 'cairnstore/testing'
import { test } from 'vitest'

testConformance(test, { create: () => new MemoryDatastore(), wrap: (child) => new JournalDatastore(child), scale: 0.1 })
