/**
 * Backups that are kept, listed and aged out by rule, and a restore to any moment.
 * @module cairnstore/repository
 */

export { BackupRepository } from './backup-repository.js'
export type {
  FollowOptions,
  Keep,
  Listing,
  RepositoryBackupOptions,
  RepositoryOptions,
  RepositoryRestoreOptions,
  RestoredMoment,
  SavedBackup,
  Span,
  StoredBackup,
  VerifiedRepository,
} from './types.js'
