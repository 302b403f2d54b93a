// What the entry points for Node and for browsers have in common.

export type { ConformanceCase, ConformanceSubject, TestFunction, TestPlace } from './conformance/subject.js'
export type { Fault, FaultyCall, InjectedFault } from './faults/fault.js'
export { FaultyDatastore } from './faults/faulty-datastore.js'
