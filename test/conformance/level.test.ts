import { LevelDatastore } from 'cairnstore/level'
import { testMatrix } from './matrix.js'

testMatrix(({ location }) => new LevelDatastore(location))
