import { checkChain, withChain } from './chain.js'
import { readContents } from './contents.js'
import { type BackupSummary, type ProgressOptions, checkProgressOptions } from './progress.js'
import type { BackupSource } from './source.js'

/**
 * Reads a whole backup or chain, and needs no store. One that is cut or damaged is `CorruptError`, a foreign file or a
 * broken chain is `InvalidArgumentError`, and a newer version is `UnsupportedError`.
 */
export async function verifyBackup(
  source: BackupSource | readonly BackupSource[],
  options: ProgressOptions = {},
): Promise<BackupSummary> {
  const links = checkChain('The source', source)
  checkProgressOptions(options)
  return withChain(links, { signal: options.signal, twice: false }, (chain) => readContents(chain, 'verify', options))
}
