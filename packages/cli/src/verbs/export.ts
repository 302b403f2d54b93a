import { mkdir, stat } from 'node:fs/promises'
import { refuseUrl } from '#config/internal'
import { CorruptError, type Datastore, InvalidArgumentError, expiresAt } from '#core'
import { hasCode } from '#disk'
import { boundsOfPrefix, normalizePrefix, stackOf, verifyStored } from '#kit'
import { FAILURE } from '../exit-status.js'
import { ExportFolder } from '../files/export-folder.js'
import { markParents, whyNoFile } from '../files/file-names.js'
import { foldersToAvoid, whereItLeads } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { type Totals, count, showTotals } from '../terminal/amounts.js'
import { toJson } from '../terminal/harmless.js'

/** `cairnstore export` */
export async function exportFolder(
  run: Invocation,
  options: { prefix?: string; ignoreDeadlines?: boolean },
  directory: string,
  folder: string,
): Promise<number> {
  const prefix = normalizePrefix(options.prefix ?? '')
  await checkFolder(folder)
  const result = await run.reading(directory, async (stack) => {
    const real = await whereItLeads(folder)
    const avoid = await foldersToAvoid(stack, directory, folder, real)
    const verify = (): Promise<void> => verifyStored(stack.store, { prefix, signal: run.signal })
    await verify()
    if (!run.dryRun) await mkdir(real, { recursive: true })
    const mindsDeadlines = !options.ignoreDeadlines && stackOf(stack.store).expires
    const totals = await writeAll(
      run,
      stack.store,
      { prefix, mindsDeadlines },
      new ExportFolder(real, avoid, run.dryRun),
    )
    await verify()
    return totals
  })
  await run.result(result, `${run.dryRun ? 'Would export' : 'Exported'} ${showTotals(result, 'file')}.`)
  if (result.skipped === 0) return 0
  run.warn(`cairnstore: the export leaves out ${count(result.skipped, 'key')}. \`cairnstore backup\` saves any key.`)
  return FAILURE
}

async function checkFolder(folder: string): Promise<void> {
  refuseUrl(folder, 'a folder', 'Upload the files from there.')
  const usable = await stat(folder).then(
    (found) => found.isDirectory(),
    (error: unknown) => !hasCode(error, 'ENOTDIR'),
  )
  if (!usable || folder === '') throw new InvalidArgumentError(`${toJson(folder)} is not a folder.`)
}

async function writeAll(
  run: Invocation,
  store: Datastore,
  { prefix, mindsDeadlines }: { prefix: string; mindsDeadlines: boolean },
  folder: ExportFolder,
): Promise<Totals & { skipped: number }> {
  const options = { signal: run.signal, withBlobs: true }
  const totals = { entries: 0, bytes: 0, skipped: 0 }
  const partsOf = (key: string): string[] => key.slice(prefix.length + 1).split('/')

  const write = async (key: string): Promise<string | undefined> => {
    let value: Uint8Array | undefined
    try {
      value = await store.get(key, options)
    } catch (error) {
      if (error instanceof CorruptError) return error.message.replace(/\.$/, '')
      throw error
    }
    if (!value) return 'it expired or was deleted meanwhile'
    if (mindsDeadlines && (await expiresAt(store, key, options)) !== Infinity) {
      return 'it expires, and a file would not. To export such keys, pass --ignore-deadlines'
    }
    const problem = await folder.add(partsOf(key), value)
    if (problem !== undefined) return problem
    totals.entries++
    totals.bytes += value.length
    return undefined
  }

  let total = 0
  for await (const chunk of store.scan({ ...boundsOfPrefix(prefix), keysOnly: true, ordered: false }, options)) {
    total += chunk.length
    run.progress.show({ label: 'count', done: total })
  }
  const keys = markParents(store.queryKeys({ prefix }, options), (key) => whyNoFile(partsOf(key)) === undefined)
  for await (const { key, isParent } of keys) {
    const problem =
      whyNoFile(partsOf(key)) ?? (isParent ? 'the keys beneath it need a folder of its name' : await write(key))
    if (problem !== undefined) {
      totals.skipped++
      run.warn(`Left out ${toJson(key)}: ${problem}.`)
    }
    const done = totals.entries + totals.skipped
    run.progress.show({ label: 'export', done, total, detail: () => showTotals(totals, 'file') })
  }
  return totals
}
