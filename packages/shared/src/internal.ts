// What config and the command need beyond the public entry. The installed package does not export it.

export { type StoreInfo, describe, findJournal, locations } from './inspection.js'
export { ask, guestOf, forCommand, holderPidOf } from './shared-datastore.js'
export { factsOfStack } from './facts.js'
export { sentOptions } from './protocol.js'
