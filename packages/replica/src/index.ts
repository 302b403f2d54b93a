/**
 * A journal's change stream over HTTP, its client, and replicas.
 * @module cairnstore/replica
 */

export { type ChangesHandlerOptions, changesHandler } from './changes-handler.js'
export { type RemoteJournalOptions, remoteJournal } from './remote-journal.js'
export { type ReplicateOptions, replicate } from './replicate.js'
export { type ChangesServer, type ServeChangesOptions, serveChanges } from './serve-changes.js'
export type { ChangeSource } from './source.js'
export { promote } from './promote.js'
