import type { CallOptions } from '#core'
import type { BackupSummary, ProgressOptions } from '../progress.js'
import type { RestoreOptions } from '../restore.js'

/** Which backups stay. One stays if any rule keeps it. Days, weeks and months are those of UTC. */
export interface Keep {
  /** Every moment of this long ago or less, as in `48h`. */
  within?: string | undefined
  /** So many of the newest backups, with the changes after them. */
  last?: number | undefined
  /** The last backup of each of the newest days that have one, for so many days. */
  daily?: number | undefined
  /** The same for weeks, which begin on Monday. */
  weekly?: number | undefined
  monthly?: number | undefined
}

/** Options of `BackupRepository`. */
export interface RepositoryOptions {
  /** Applied after each backup. Without it, nothing is deleted. */
  keep?: Keep | undefined
  /** Encrypt backups and changes to these age public keys, `age1...`. */
  recipients?: readonly string[] | undefined
  /** Save the values of a stack that encrypts in clear. */
  plaintext?: boolean | undefined
  /** How often `follow` takes a full backup. Default: `24h`. */
  every?: string | undefined
  /** The text of the store's cairnstore.json, which is saved beside each backup, in clear. */
  spec?: string | undefined
}

/** Options of a repository's `backup`. */
export interface RepositoryBackupOptions extends ProgressOptions {
  /** Continue the backups of another store, from which this one was restored. That one is refused from then on. */
  takeOver?: boolean | undefined
}

/** Options of `follow`. No listener is awaited. */
export interface FollowOptions extends CallOptions {
  /** As for `backup`. */
  takeOver?: boolean | undefined
  /** In place of the repository's own. */
  every?: string | undefined
  /** Told of each failure, after which it tries again. Default: a process warning. */
  onError?: ((error: unknown) => unknown) | undefined
  onBackup?: ((backup: SavedBackup) => unknown) | undefined
  /** Told, about once a second, of the moment up to which all writes can be restored. */
  onShipped?: ((moment: Date) => unknown) | undefined
}

/** Options of a repository's `restore`. */
export interface RepositoryRestoreOptions extends RestoreOptions {
  /** A date, `latest`, `10m ago`, or ISO 8601. A time without an offset is local. */
  at: Date | string
}

/** A full backup in a repository. */
export interface StoredBackup extends Pick<BackupSummary, 'entries' | 'bytes'> {
  id: string
  time: Date
}

/** A backup that was just taken. */
export interface SavedBackup extends StoredBackup {
  /** The ids of the backups that `keep` then deleted. */
  deleted: string[]
}

/** Every moment from one time to another, both included. */
export interface Span {
  from: Date
  to: Date
}

/** What a repository holds, oldest first. */
export interface Listing {
  backups: StoredBackup[]
  /** What can be restored. A backup with no changes after it is a span of one moment. */
  spans: Span[]
  /** The records that could not be read, if there are any. */
  damage?: string[]
}

/** What a restore gave. Without a `prefix`, `entries` counts the keys of the full backup that it began with. */
export interface RestoredMoment extends BackupSummary {
  at: Date
  /** The id of that backup. */
  backup: string
  /** How many writes were laid over it. */
  changes: number
  /** Why a newer backup was passed over, if one was. */
  damage?: string[]
}

/** What `verify` read. */
export interface VerifiedRepository {
  backups: number
  shipments: number
  bytes: number
  /** False if some of it is encrypted and there was no identity, so that only its stored bytes were checked. */
  opened: boolean
}
