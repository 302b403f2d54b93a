import { rm } from 'node:fs/promises'
import { prepareTransfer } from '#backup/internal'
import { type Datastore, InvalidArgumentError } from '#core'
import { asMaintenance, layoutSiteOf, markReplica, markRepository, repositoryMarksOf, stackOf } from '#kit'
import { MemoryDatastore } from '#level'
import type { Home, Stack, Variation } from '../spec/stack-builder.js'
import { type Folders, planFolders } from './folders.js'
import type { Migration } from './migration.js'
import { type Part, describePart, holdsData, partsOf } from './parts.js'
import type { Progress } from './progress-file.js'
import { Room } from './room.js'
import { holdsKeys } from './spec-edit.js'
import type { MigrationPlan } from './types.js'

/**
 * Copies the back ends that are not `kept` to the new stack, verifies them, and puts that in force. An empty store in
 * memory stands in for each that is kept, in both stacks.
 */
export async function copyAndSwitch(
  migration: Migration,
  kept: ReadonlySet<string>,
  plan: MigrationPlan,
): Promise<void> {
  const { file, options } = migration
  const substitute = ({ id }: Home): Datastore | undefined => (kept.has(id) ? new MemoryDatastore() : undefined)
  const source = await migration.build('old', { substitute })
  try {
    await migration.openAlone(source, kept.size > 0)
    await asMaintenance([], [options.signal], (signal) => copy(migration, source, { substitute }, kept, plan, signal))
  } catch (error) {
    if (file.progress?.phase === 'copy' && !options.dryRun) await file.cleanUp().catch(() => {})
    throw error
  } finally {
    await source.store.close()
  }
  if (options.dryRun) return
  await file.finishSwitch({ types: options.types })
  await file.cleanUp()
}

async function copy(
  migration: Migration,
  source: Stack,
  variation: Variation,
  kept: ReadonlySet<string>,
  plan: MigrationPlan,
  signal: AbortSignal,
): Promise<void> {
  const { directory, file, options } = migration
  const { ignoreDeadlines = false, onProgress } = options
  const before = partsOf(source).filter(holdsData)
  const after = partsOf(await migration.build('new', variation)).filter(holdsData)
  const points = migration.before.map(({ point }) => point)
  const folders = await planFolders(directory, before, after, points, { signal, keepOld: options.keepOld })
  const filled = await checkEmpty(after, folders, file.progress, signal)

  const building = { ...variation, moved: folders.staged, skipped: ['readonly'] }
  const target = await migration.build('new', building)
  const room = new Room(target)
  const transfer = await prepareTransfer(source.store, target.store, {
    signal,
    ignoreDeadlines,
    onItems: (items, areRecords) => room.add(items, areRecords),
    onProgress: ({ phase, entries }) =>
      onProgress?.(
        phase === 'verify' ? { phase: 'plan', entries } : { phase: 'copy', entries, totalEntries: room.entries },
      ),
  })
  Object.assign(plan, { movesData: true, entries: room.entries, bytes: room.bytes, room: room.check() })
  plan.leftBehind.push(...folders.leftBehind)
  plan.steps.push(
    `Copy ${room.entries} keys from ${before.map(describePart).join(' and ')} to ${after.map(describePart).join(' and ')}.`,
    `Verify them, and switch to the new stack.${folders.doomed.length > 0 ? ' Then delete the old data.' : ''}`,
  )
  plan.warnings.push(...warningsOf(source, transfer.histories))
  await options.onPlan?.(plan)
  if (options.dryRun) return

  const { made, renames, doomed } = folders
  const progress: Progress = {
    phase: 'copy',
    spec: migration.to.text,
    made,
    filled,
    renames,
    doomed,
    keepsSome: kept.size > 0,
  }
  await file.remember(migration.from.text)
  await file.save(progress)
  for (const staged of folders.staged.values()) await rm(staged, { recursive: true, force: true })
  try {
    await transfer.run()
    if (await isMarkedAsReplica(source.store, signal)) await markReplica(target.store, true, { signal })
    for (const mark of await repositoryMarksOf(source.store, { signal })) {
      await markRepository(target.store, mark, { signal })
    }
  } finally {
    await target.store.close()
  }
  // Opened anew, so that no cache can answer for what was stored.
  const { store } = await migration.build('new', building)
  try {
    await store.open({ signal, createIfMissing: false })
    await transfer.verify(store, (entries) => onProgress?.({ phase: 'verify', entries, totalEntries: room.entries }))
  } finally {
    await store.close()
  }
  signal.throwIfAborted()
  await file.save({ ...progress, phase: 'switch' })
}

/**
 * Throws if a new back end holds keys, since the copy would replace them. Returns the ids of the new back ends that are
 * not folders which the migration creates.
 */
async function checkEmpty(
  after: readonly Part[],
  { made, staged }: Folders,
  earlier: Progress | undefined,
  signal: AbortSignal,
): Promise<string[]> {
  const filled = new Set(earlier?.filled)
  for (const { home, layer } of after) {
    const isOurs = (path: string): boolean => staged.has(path) || [...made, ...(earlier?.made ?? [])].includes(path)
    if (filled.has(home.id) || (home.paths.length > 0 && home.paths.every(isOurs))) continue
    filled.add(home.id)
    const hasKeys = await holdsKeys(layer.route.store, layer.span?.inner ?? '', signal).catch((error: unknown) => {
      // It does not exist yet.
      if (error instanceof InvalidArgumentError) return false
      throw error
    })
    if (!hasKeys) continue
    throw new InvalidArgumentError(
      `${home.name} holds keys already, and the migration would replace them. Nothing was changed. Name an empty back ` +
        'end. If the data is there already, just open the store.',
    )
  }
  return [...filled]
}

async function isMarkedAsReplica(store: Datastore, signal: AbortSignal): Promise<boolean> {
  for (const layer of stackOf(store).layers) {
    const layout = await layoutSiteOf(layer, { signal })?.read(false)
    if (layout?.entries.some(({ kind, prefix }) => kind === 'replica' && prefix === layer.span?.inner)) return true
  }
  return false
}

function warningsOf(source: Stack, { dropped, headless }: { dropped: string[]; headless: string[] }): string[] {
  const lost = dropped.map((path) =>
    headless.includes(path)
      ? `The history and the head of ${path} are dropped, since the new stack has no journal there.`
      : `The history of ${path} is dropped, since other wrappers lie above the new journal. Its head is kept, and ` +
        'counts as final.',
  )
  const hasJournal = partsOf(source).some(({ wrappers }) => wrappers.some(({ kind }) => kind === 'history'))
  return hasJournal ? [...lost, 'The tokens of its change stream end here, so each replica has to copy anew.'] : lost
}
