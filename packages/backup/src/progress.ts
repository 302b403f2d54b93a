import type { CallOptions } from '#core'
import { checkOptions, checkType, runOutsideContext } from '#kit'

/** What a backup holds, or a chain of them. */
export interface BackupSummary {
  /** The number of keys, without a wrapper's hidden records. */
  entries: number
  /** The size of the backup itself, after any compression. */
  bytes: number
  /** From `backup` with a `base`, or `restore` with a `prefix`, whose `entries` are the new and changed keys: how many are gone. */
  deleted?: number | undefined
  /** Likewise, how many are as they were. */
  unchanged?: number | undefined
}

/** How far the work has come. A restore first goes through its backup to `verify` it, and a backup through its base. */
export interface BackupProgress extends BackupSummary {
  phase: 'backup' | 'verify' | 'restore'
  /** The size of the whole backup, where it is known. */
  totalBytes?: number | undefined
}

/** What `backup`, `restore` and `verifyBackup` all take. */
export interface ProgressOptions extends CallOptions {
  onProgress?: ((progress: BackupProgress) => void) | undefined
}

export function checkProgressOptions(options: ProgressOptions): void {
  checkOptions(options)
  checkType('onProgress', options.onProgress, 'function')
}

/** Calls the listener outside any lock's context, so that what the app does there is ordinary traffic. */
export function tellProgress({ onProgress }: ProgressOptions, progress: BackupProgress): void {
  if (onProgress) runOutsideContext(() => onProgress(progress))
}
