import { statSync } from 'node:fs'
import * as backups from '#backup'
import { InvalidArgumentError } from '#core'
import { refuseUrl } from '#config/internal'
import { foldersToAvoid, whereItLeads } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { showTotals } from '../terminal/amounts.js'
import { reporting, showPutBack, showSummary } from '../terminal/backup-progress.js'
import { toJson } from '../terminal/harmless.js'
import { withRestoreTarget } from '../restore-target.js'
import { readIdentities } from './identity-files.js'
import type { RepositoryFlags } from './repository.js'

interface ReadFlags {
  /** Files that hold identities. */
  identity?: string[]
}

interface BackupFlags extends ReadFlags, RepositoryFlags {
  compress?: boolean
  base?: string[]
  recipient?: string[]
  plaintext?: boolean
  allowEmpty?: boolean
}

type RestoreFlags = ReadFlags &
  Pick<backups.RestoreOptions, 'replace' | 'prefix' | 'ignoreDeadlines' | 'ignoreHead'> & { at?: string }

const PIPE = '-'

const repositoryVerbs = (): Promise<typeof import('./repository.js')> => import('./repository.js')

/** `cairnstore backup` */
export async function backup(run: Invocation, flags: BackupFlags, directory: string, file?: string): Promise<void> {
  const { compress, base, recipient, identity, plaintext, allowEmpty, follow, every, takeOver } = flags
  if (file !== undefined) {
    refuseFlags({ follow, every, takeOver }, 'is for a repository. Leave out the file.')
    return backUpToFile(run, flags, directory, file)
  }
  refuseFlags({ recipient, plaintext }, 'is for a file. A repository has that setting in "backups" in the spec.')
  refuseFlags({ compress, base, identity, allowEmpty }, 'is for a file. Name one, or leave the option out.')
  if (!follow) refuseFlags({ every }, 'needs --follow.')
  return (await repositoryVerbs()).backup(run, flags, directory)
}

async function backUpToFile(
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
  { at, replace, prefix, ignoreDeadlines, ignoreHead, identity }: RestoreFlags,
  directory: string,
  files: string[],
): Promise<void> {
  if (files.length > 0)
    refuseFlags({ at }, 'is for a repository. A file holds one moment, so leave out either the file or --at.')
  else if (at === undefined) throw new InvalidArgumentError('Name a backup file, or give --at, as in --at latest.')
  const chain = files.map(sourceOf)
  const identities = await readIdentities(identity)
  const options = { ...reporting(run), replace, prefix, dryRun: run.dryRun, ignoreDeadlines, ignoreHead, identities }
  if (at !== undefined) return (await repositoryVerbs()).restore(run, { ...options, at }, directory)
  const summary = await withRestoreTarget(run, directory, options, (store) => backups.restore(chain, store, options))
  await run.result(summary, prefix === undefined ? `Restored ${showTotals(summary)}.` : showPutBack(run, summary))
}

/** `cairnstore verify` */
export async function verify(run: Invocation, { identity }: ReadFlags, files: string[]): Promise<number | void> {
  const identities = await readIdentities(identity)
  const [first = PIPE, second] = files
  if (second === undefined && first !== PIPE && statSync(first, { throwIfNoEntry: false })?.isDirectory()) {
    return (await repositoryVerbs()).verify(run, identities, first)
  }
  const summary = await backups.verifyBackup(files.map(sourceOf), { ...reporting(run), identities })
  await run.result(summary, `The ${files.length === 1 ? 'backup' : 'chain'} is whole: ${showTotals(summary)}.`)
}

function refuseFlags(flags: Record<string, unknown>, why: string): void {
  const name = Object.keys(flags).find((each) => flags[each] !== undefined)
  if (name) throw new InvalidArgumentError(`--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)} ${why}`)
}

function sourceOf(file: string): backups.BackupSource {
  refuseUrl(file, 'a file', `Give ${PIPE}, and pipe the backup in from a command that downloads it.`)
  if (file !== PIPE) return file
  if (!process.stdin.isTTY) return process.stdin
  throw new InvalidArgumentError('A backup cannot come from a terminal. Name a file, or pipe one in.')
}
