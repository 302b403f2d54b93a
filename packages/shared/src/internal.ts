// What config and the command need beyond the public entry. The installed package does not export it.

export { type StoreInfo, describe, findJournal, locations } from './inspection.js'
export { ask, guestOf, forCommand } from './shared-datastore.js'
export { sentOptions } from './protocol.js'
