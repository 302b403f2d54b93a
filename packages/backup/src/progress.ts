import type { CallOptions } from '#core'
import { checkOptions, checkType, runOutsideContext } from '#kit'

/** What a backup holds. */
export interface BackupSummary {
  /** The number of keys, without a wrapper's hidden records. */
  entries: number
  /** The size of the backup itself, after any compression. */
  bytes: number
}

/** How far the work has come. A restore goes through its backup twice: to `verify` it, and to `restore` it. */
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
