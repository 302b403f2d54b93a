// The verbs of a backup repository. `backup`, `restore` and `verify` come here when they are given no file.

import { existsSync } from 'node:fs'
import { join } from 'node:path'
import prettyBytes from 'pretty-bytes'
import type { RestoreOptions } from '#backup'
import { APPLIED_NAME, initStore, openRepository } from '#config/internal'
import { messageOf } from '#kit'
import type { BackupRepository, SavedBackup } from '#repository'
import { showMoment, showSpan } from '#repository/times'
import { FAILURE } from '../exit-status.js'
import type { Invocation } from '../invocation.js'
import { count, showTotals } from '../terminal/amounts.js'
import { reporting, showPutBack } from '../terminal/backup-progress.js'
import { withRestoreTarget } from '../restore-target.js'

export interface RepositoryFlags {
  follow?: boolean | undefined
  every?: number | undefined
  takeOver?: boolean | undefined
}

/** `cairnstore backup <directory>` */
export function backup(
  run: Invocation,
  { follow, every, takeOver }: RepositoryFlags,
  directory: string,
): Promise<void> {
  const tell = (saved: SavedBackup): Promise<void> => {
    const aged = saved.deleted[0] ? ` Deleted ${count(saved.deleted.length, 'older backup')}.` : ''
    return run.result(saved, `Backed up ${showTotals(saved)} as of ${showMoment(saved.time)}.${aged}`)
  }
  return withRepository(run, directory, async (repository) => {
    if (!follow)
      return tell(
        await run.reading(directory, ({ store }) => repository.backup(store, { ...reporting(run), takeOver })),
      )
    run.endless = true
    let failure: string | undefined
    let hasShipped = false
    const options = {
      signal: run.signal,
      takeOver,
      every: every === undefined ? undefined : `${every}ms`,
      onBackup: (saved: SavedBackup) => tell(saved).catch(() => {}),
      onError: (error: unknown) => {
        if (failure !== (failure = messageOf(error))) run.warn(`cairnstore: ${failure}`)
        hasShipped = false
      },
      onShipped: (moment: Date) => {
        if (!hasShipped) run.warn(`Following. Everything up to ${showMoment(moment)} can be restored.`)
        hasShipped = true
        failure = undefined
      },
    }
    await run.withStore(directory, ({ store }) => repository.follow(store, options), {
      onlyReads: true,
      standsIn: true,
    })
  })
}

/** `cairnstore backups` */
export async function backups(run: Invocation, { maxAge }: { maxAge?: number }, directory: string): Promise<number> {
  const listing = await withRepository(run, directory, (repository) => repository.list({ signal: run.signal }))
  const { backups, spans, damage = [] } = listing
  const lines = [
    'Backups:',
    ...backups.map(({ id, time, ...totals }) => `  ${showMoment(time)}  ${id}  ${showTotals(totals)}`),
    'Can be restored:',
    ...spans.map((span) => `  ${showSpan(span)}`),
  ]
  await run.result(listing, backups[0] ? lines : 'There is no backup.')
  const newest = spans.at(-1)?.to
  const isStale = maxAge !== undefined && Date.now() - Number(newest ?? -Infinity) > maxAge
  const stale = newest
    ? `The newest moment that can be restored is ${showMoment(newest)}, past --max-age.`
    : 'Nothing can be restored.'
  for (const problem of isStale ? [...damage, stale] : damage) run.warn(`cairnstore: ${problem}`)
  return isStale || damage[0] ? FAILURE : 0
}

/** `cairnstore restore <directory> --at` */
export function restore(run: Invocation, options: RestoreOptions & { at: string }, directory: string): Promise<void> {
  return withRepository(run, directory, async (repository) => {
    // A folder that no command or app has opened has nothing but its spec.
    if (options.prefix === undefined && !options.dryRun && !existsSync(join(directory, APPLIED_NAME))) {
      const { signal, types } = await run.stackOptions()
      await initStore(directory, { signal, types })
    }
    const restored = await withRestoreTarget(run, directory, options, (store) => repository.restore(store, options))
    for (const message of restored.damage ?? []) run.warn(`cairnstore: An older backup was used. ${message}`)
    const moment = showMoment(restored.at)
    await run.result(
      restored,
      options.prefix === undefined
        ? `Restored the store as of ${moment}: a backup of ${showTotals(restored)}, and ${count(restored.changes, 'change')} after it.`
        : `As of ${moment}: ${showPutBack(run, restored)}`,
    )
  })
}

/** `cairnstore verify <directory>` */
export async function verify(run: Invocation, identities: string[], directory: string): Promise<number> {
  const read = await withRepository(run, directory, (repository) =>
    repository.verify({ ...reporting(run), identities }),
  )
  const amounts = `${count(read.backups, 'backup')} and ${count(read.shipments, 'shipment')} of changes (${prettyBytes(read.bytes)})`
  const unopened = read.opened ? '' : ' Only their stored bytes were checked: to decrypt them too, give --identity.'
  await run.result(read, read.backups > 0 ? `The repository is whole: ${amounts}.${unopened}` : 'There is no backup.')
  return read.backups > 0 ? 0 : FAILURE
}

async function withRepository<T>(
  run: Invocation,
  directory: string,
  use: (repository: BackupRepository) => Promise<T>,
): Promise<T> {
  const repository = await openRepository(directory, { types: (await run.stackOptions()).types })
  return use(repository).finally(() => repository.close())
}
