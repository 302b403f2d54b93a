import { FlatfsDatastore } from 'cairnstore/flatfs'
import { testMatrix } from './matrix.js'

testMatrix(({ location }) => new FlatfsDatastore(location), { scale: 0.05 })
