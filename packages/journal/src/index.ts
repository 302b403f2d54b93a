/**
 * A store that records its changes, can undo them, and streams both.
 * @module cairnstore/journal
 */

export { type Block, BlockFollower, type BlockFollowerOptions } from './block-follower.js'
export { JournalDatastore, type JournalOptions } from './journal-datastore.js'
export { journalOf } from './journal-of.js'
export type { Change, ChangesOptions, Cursor, Message } from './messages.js'
export type { RollbackOptions } from './rollback.js'
