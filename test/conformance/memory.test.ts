import { MemoryDatastore } from 'cairnstore/level'
import { testMatrix } from './matrix.js'

testMatrix(() => new MemoryDatastore(), { scale: 2 })
