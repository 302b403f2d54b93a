import * as backups from '#backup'
import { InvalidArgumentError } from '#core'
import { type OpenStack, refuseUrl } from '#config/internal'
import { foldersToAvoid, whereItLeads } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { showTotals } from '../terminal/amounts.js'
import { toJson } from '../terminal/harmless.js'
import { refuseGuest } from '../joined.js'
import { readIdentities } from './identity-files.js'

interface ReadFlags {
  /** Files that hold identities. */
  identity?: string[]
}

interface BackupFlags extends ReadFlags {
  compress?: boolean
  base?: string[]
  recipient?: string[]
  plaintext?: boolean
  allowEmpty?: boolean
}

type RestoreFlags = ReadFlags & Pick<backups.RestoreOptions, 'replace' | 'ignoreDeadlines' | 'ignoreHead'>

const PIPE = '-'

/** `cairnstore backup` */
export async function backup(
  run: Invocation,
  { compress, base = [], recipient: recipients, identity, plaintext, allowEmpty }: BackupFlags,
  directory: string,
  file: string,
): Promise<void> {
  refuseUrl(file, 'a file', `Give ${PIPE}, and pipe the backup to a command that uploads it.`)
  if (file === PIPE && process.stdout.isTTY) {
    throw new InvalidArgumentError('A backup cannot go to a terminal. Name a file, or pipe it to a command.')
  }
  const links = base.map(sourceOf)
  const secrecy = { recipients, plaintext, identities: await readIdentities(identity) }
  const summary = await run.reading(directory, async (stack) => {
    if (file !== PIPE) await foldersToAvoid(stack, directory, file, await whereItLeads(file))
    const options = {
      ...reporting(run),
      ...secrecy,
      allowEmpty,
      base: links,
      compression: compress ? 'deflate' : 'none',
    } as const
    return backups.backup(stack.store, file === PIPE ? process.stdout : file, options)
  })
  const line = `Backed up ${showSummary(summary)}.`
  if (file === PIPE) run.warn(run.json ? toJson(summary) : line)
  else await run.result(summary, line)
}

/** `cairnstore restore` */
export async function restore(
  run: Invocation,
  { replace, ignoreDeadlines, ignoreHead, identity }: RestoreFlags,
  directory: string,
  files: string[],
): Promise<void> {
  const chain = files.map(sourceOf)
  const options = {
    ...reporting(run),
    replace,
    ignoreDeadlines,
    ignoreHead,
    identities: await readIdentities(identity),
  }
  const fill = ({ store }: OpenStack): Promise<backups.BackupSummary> => {
    refuseGuest(store, directory, 'restore')
    return backups.restore(chain, store, options)
  }
  const summary = await run.withStore(directory, fill, { halfRestored: true, forRestore: replace })
  await run.result(summary, `Restored ${showTotals(summary)}.`)
}

/** `cairnstore verify` */
export async function verify(run: Invocation, { identity }: ReadFlags, files: string[]): Promise<void> {
  const options = { ...reporting(run), identities: await readIdentities(identity) }
  const summary = await backups.verifyBackup(files.map(sourceOf), options)
  await run.result(summary, `The ${files.length === 1 ? 'backup' : 'chain'} is whole: ${showTotals(summary)}.`)
}

function showSummary({ deleted, unchanged, ...totals }: backups.BackupSummary): string {
  return showTotals(totals) + (deleted === undefined ? '' : `; ${deleted} deleted, ${unchanged} unchanged`)
}

function sourceOf(file: string): backups.BackupSource {
  refuseUrl(file, 'a file', `Give ${PIPE}, and pipe the backup in from a command that downloads it.`)
  if (file !== PIPE) return file
  if (!process.stdin.isTTY) return process.stdin
  throw new InvalidArgumentError('A backup cannot come from a terminal. Name a file, or pipe one in.')
}

function reporting(run: Invocation): backups.ProgressOptions {
  return {
    signal: run.signal,
    onProgress: ({ phase, totalBytes, ...totals }) => {
      run.progress.show({ label: phase, done: totals.bytes, total: totalBytes, detail: () => showSummary(totals) })
    },
  }
}
