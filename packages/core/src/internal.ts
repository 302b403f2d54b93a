// What config and the test kit need beyond the public entries. No store uses it, and the package does not export it.

export { MAX_STACK_DEPTH } from './runtime/stack/member.js'
export { nextTurn } from '#platform'
export { describeWrappers, find as findEntry } from './contract/layout.js'
