import type { Readable } from 'node:stream'
import { readContents } from './contents.js'
import { type BackupSummary, type ProgressOptions, checkProgressOptions } from './progress.js'
import { checkSource, withSource } from './source.js'

/**
 * Reads a whole backup, and needs no store. One that is cut or damaged is `CorruptError`, a foreign file is
 * `InvalidArgumentError`, and a newer version is `UnsupportedError`.
 */
export async function verifyBackup(source: string | Readable, options: ProgressOptions = {}): Promise<BackupSummary> {
  checkSource(source)
  checkProgressOptions(options)
  return withSource(source, { signal: options.signal, twice: false }, (bytes) => readContents(bytes, 'verify', options))
}
