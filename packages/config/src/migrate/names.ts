/** The copy of the spec that was last in force. */
export const APPLIED_NAME = '.cairnstore-applied.json'

/** The folder that has the lock and the progress of a migration, for as long as one is unfinished. */
export const MIGRATION_NAME = '.cairnstore-migration'
