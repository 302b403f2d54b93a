import {
  appendFile,
  chmod,
  copyFile,
  mkdir,
  mkdtemp,
  open,
  rename,
  stat,
  symlink,
  truncate,
  writeFile,
} from 'node:fs/promises'
import { join } from 'node:path'
import { syncFolder, unlessGone } from '#disk'
import { type Table, type Version, encodeManifest } from '../format/manifest.js'
import { RecordWriter, readRecords } from '../format/records.js'
import { type SoundBlock, copyBlocks, surveyTable } from '../format/table-rescue.js'
import { verifyTable } from '../format/table.js'
import { describe } from './damage.js'
import { type LiveTable, describeTable, lastSequenceIn } from './find-version.js'
import { type Inspection, liveLogs } from './inspect.js'
import { CURRENT, type Listing, OWN, list, logName, manifestName, tableName } from './listing.js'

type Write = (bytes: Buffer | string) => Promise<void>

/** Copies the damaged files to a new folder inside the store's, with a report. Returns its path from the store's. */
export async function keepAside({ listing, version, damage }: Inspection): Promise<string> {
  const { folder } = listing
  await mkdir(join(folder, OWN.aside), { recursive: true })
  const aside = await mkdtemp(join(folder, OWN.aside, `${new Date().toISOString().replace(/:|\.\d+/g, '')}-`))
  const names = new Set(damage.map(({ file }) => file))
  if (!version) {
    for (const number of listing.manifests) names.add(manifestName(number))
    for (const name of listing.tables.values()) if (!(await verifyTable(join(folder, name)))) names.add(name)
  }
  for (const name of names) {
    if (listing.names.has(name))
      await replace(aside, name, () => copyFile(join(folder, name), join(aside, OWN.temporary)))
  }
  await replace(aside, 'report.txt', (write) => write(damage.map((each) => `${describe(each)}\n`).join('')))
  for (const each of [aside, join(folder, OWN.aside), folder]) await syncFolder(each)
  return aside.slice(folder.length + 1)
}

/**
 * Makes a sound store of all that can be read: in place, or in the empty folder `target`, which then links to the sound
 * tables. Each step is atomic, and a rebuild that was cut off leaves damage that the next one finds.
 */
export async function rebuild(inspection: Inspection, target: string = inspection.listing.folder): Promise<void> {
  const { listing, damage } = inspection
  const { folder } = listing
  const logs = liveLogs(listing, inspection.version)
  await mkdir(target, { recursive: true })
  for (const name of target === folder ? [] : logs.map(logName)) {
    await copyFile(join(folder, name), join(target, name))
    // A copy has the mode of its source, which may be read-only.
    await chmod(join(target, name), 0o600)
  }

  for (const each of damage) {
    if (each.kind === 'tail') await truncate(join(target, each.file), each.end)
    if (each.kind !== 'log') continue
    const records = new RecordWriter()
    await replace(target, each.file, (write) =>
      unlessGone(readRecords(join(folder, each.file), (record) => write(records.frame(record)))),
    )
  }
  if (target === folder && damage.every(({ kind }) => kind === 'tail')) return

  const version = inspection.version
    ? await mendTables(inspection, inspection.version, target)
    : await gatherTables(listing)
  const number = Math.max(listing.highest + 2, version.nextFile)
  const log = logs[0] ?? number - 1
  await appendFile(join(target, logName(log)), '')
  await replace(target, manifestName(number), (write) =>
    write(encodeManifest({ ...version, log, nextFile: number + 1 })),
  )
  await syncFolder(target)
  await replace(target, CURRENT, (write) => write(`${manifestName(number)}\n`))
  await syncFolder(target)
}

/** Gives the store in `folder` the last batch of the one in `view`, which was rebuilt from it, as a log of its own. */
export async function takeLastBatch(folder: string, view: string): Promise<void> {
  let batch = Buffer.alloc(0)
  const newest = logName((await list(view)).logs.at(-1) ?? 0)
  await readRecords(join(view, newest), (record) => void (batch = Buffer.from(record)))
  await replace(folder, logName((await list(folder)).highest + 1), (write) => write(new RecordWriter().frame(batch)))
  await syncFolder(folder)
}

async function mendTables({ listing, damage }: Inspection, version: Version, target: string): Promise<Version> {
  const kept = new Map(damage.flatMap((each) => (each.kind === 'table' ? [[each.number, each.blocks]] : [])))
  const tables: Table[] = []
  for (const table of version.tables) {
    const blocks = kept.get(table.number)
    const name = tableName(listing, table.number)
    if (!blocks && target !== listing.folder) await symlink(join(listing.folder, name), join(target, name))
    const mended = blocks ? await rewriteTable(listing, table, blocks, target) : table
    if (mended) tables.push(mended)
  }
  return { ...version, tables }
}

/**
 * Without a manifest, every table goes to level 0, the one level where tables may overlap. There, LevelDB takes a
 * higher file number to mean newer data, which need not hold. So the store is marked to be merged before it is read.
 */
async function gatherTables(listing: Listing): Promise<Version> {
  const { folder } = listing
  const version: Version = { log: 0, nextFile: 0, lastSequence: 0, tables: [] }
  await writeFile(join(folder, OWN.unmerged), '')
  for (const [number, name] of listing.tables) {
    const { blocks, size } = await surveyTable(join(folder, name))
    const table = (await verifyTable(join(folder, name)))
      ? describeTable({ level: 0, number }, size, blocks)
      : await rewriteTable(listing, { level: 0, number }, blocks, folder)
    if (table) version.tables.push(table)
    version.lastSequence = lastSequenceIn(blocks, version.lastSequence)
  }
  return version
}

/** The table keeps its number, which is its rank in level 0. */
async function rewriteTable(
  listing: Listing,
  table: LiveTable,
  blocks: SoundBlock[],
  target: string,
): Promise<Table | undefined> {
  if (blocks.length === 0) return undefined
  const name = tableName(listing, table.number)
  await replace(target, name, (write) => copyBlocks(join(listing.folder, name), blocks, write))
  return describeTable(table, (await stat(join(target, name))).size, blocks)
}

/** Puts a file in place whole, or not at all. */
async function replace(folder: string, name: string, fill: (write: Write) => Promise<unknown>): Promise<void> {
  const temporary = join(folder, OWN.temporary)
  const file = await open(temporary, 'w')
  try {
    await fill((bytes) => file.writeFile(bytes))
    await file.sync()
  } finally {
    await file.close()
  }
  await rename(temporary, join(folder, name))
}
