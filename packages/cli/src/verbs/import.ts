import { accessSync, constants } from 'node:fs'
import { readFile, realpath } from 'node:fs/promises'
import { refuseUrl } from '#config/internal'
import { type Datastore, LimitError } from '#core'
import { TaskQueue, normalizePrefix, quote } from '#kit'
import { asPut, inBatches } from '../batches.js'
import { checkPut } from '../check-put.js'
import { cannotRead } from '../files/cannot-read.js'
import { foldersToAvoid, whereItLeads } from '../files/store-folders.js'
import { type Found, walkFolder } from '../files/walk-folder.js'
import type { Invocation } from '../invocation.js'
import { type Totals, showTotals } from '../terminal/amounts.js'

const FILES_AT_ONCE = 16

/** `cairnstore import` */
export async function importFolder(
  run: Invocation,
  options: { prefix?: string },
  directory: string,
  folder: string,
): Promise<void> {
  refuseUrl(folder, 'a folder', 'Download the files first.')
  const prefix = `${normalizePrefix(options.prefix ?? '')}/`
  const result = await run
    .withStore(directory, async (stack) => {
      const real = await realpath(folder)
      const avoid = [...(await foldersToAvoid(stack, directory, folder, real)), await whereItLeads(directory)]
      const walk = (): AsyncIterable<Found> => walkFolder(real, avoid, run.signal)
      const plan = await survey(run, walk(), stack.store, prefix)
      return run.dryRun ? plan : { ...plan, ...(await store(run, walk(), stack.store, prefix, plan)) }
    })
    .catch((error: unknown) => {
      throw cannotRead((error as NodeJS.ErrnoException).path ?? folder, error)
    })
  await run.result(result, `${run.dryRun ? 'Would import' : 'Imported'} ${showTotals(result, 'file')}.`)
}

/** Counts the files, and refuses them all if the store would refuse one or one cannot be read. */
async function survey(
  run: Invocation,
  found: AsyncIterable<Found>,
  target: Datastore,
  prefix: string,
): Promise<Totals & { skipped: number }> {
  const plan = { entries: 0, bytes: 0, skipped: 0 }
  const { maxValueBytes } = target.traits
  for await (const file of found) {
    if ('skipped' in file) {
      plan.skipped++
      run.warn(`Skipped ${quote(file.name)}: ${file.skipped}.`)
      continue
    }
    if (file.size > maxValueBytes) {
      throw new LimitError(
        `${quote(file.name)} has ${file.size} bytes, over this store's limit of ${maxValueBytes}. Nothing was imported.`,
      )
    }
    accessSync(file.path, constants.R_OK)
    await checkPut(target, prefix + file.name, () => readFile(file.path))
    plan.entries++
    plan.bytes += file.size
    run.progress.show({ label: 'count', done: plan.entries })
  }
  return plan
}

async function store(
  run: Invocation,
  found: AsyncIterable<Found>,
  target: Datastore,
  prefix: string,
  plan: Totals,
): Promise<Totals> {
  const { signal } = run
  const queue = new TaskQueue(FILES_AT_ONCE)
  const totals: Totals = { entries: 0, bytes: 0 }
  for await (const batch of inBatches(found, (file) => ('size' in file ? file.size : 0))) {
    const files = batch.filter((file) => 'path' in file)
    const entries = await Promise.all(
      files.map(async ({ name, path }) => ({ key: prefix + name, value: await queue.run(() => readFile(path)) })),
    )
    await target.batch(entries.map(asPut), { signal })
    totals.entries += entries.length
    for (const { value } of entries) totals.bytes += value.length
    run.progress.show({
      label: 'import',
      done: totals.bytes,
      total: plan.bytes,
      detail: () => showTotals(totals, 'file'),
    })
  }
  await target.sync()
  return totals
}
