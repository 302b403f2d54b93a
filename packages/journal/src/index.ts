/**
 * A store that records its changes, can undo them, and streams both.
 * @module cairnstore/journal
 */

export { BlockFollower } from './blocks/block-follower.js'
export type { Block, BlockFollowerOptions } from './blocks/block.js'
export { JournalDatastore, type JournalOptions } from './journal-datastore.js'
export { journalOf } from './journal-of.js'
export type { Change, ChangesOptions, Cursor, Message } from './messages.js'
export type { RollbackOptions } from './rollback.js'
