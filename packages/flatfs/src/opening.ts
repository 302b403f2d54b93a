import { type FileHandle, mkdir, opendir, realpath, stat, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { CorruptError, type Finding, InvalidArgumentError, type OpenOptions } from '#core'
import { type FolderLock, hasCode, inUse, lockFolder, syncFolder, unlessGone } from '#disk'
import { quote } from '#kit'
import { fileOf, isShardName, keyOf } from './file-names.js'
import { Folder, SHARDING_FILE } from './folder.js'
import { type Sharding, parseSharding, shardingsOfLength } from './sharding.js'

/** What a system puts in a folder that its user would call empty. */
const HARMLESS = new Set(['.DS_Store', 'Thumbs.db', 'desktop.ini', 'lost+found', '.gitkeep', '.keep'])
const MAX_SHARDING_BYTES = 1024
const SAMPLED_FILES = 8

/**
 * Takes the store's lock, creating or salvaging the store as asked. A folder that it refuses is left as it was.
 *
 * The lock is the system's, on the folder and its SHARDING file. So no file is added that Kubo does not know, and none
 * is ever stale.
 */
export async function openFolder(
  path: string,
  wanted: Sharding,
  options: OpenOptions,
): Promise<{ folder: Folder; lock: FolderLock; salvaged: Finding[] }> {
  const stats = await stat(path).catch((error: unknown) => {
    if (hasCode(error, 'ENOENT')) return undefined
    throw hasCode(error, 'ENOTDIR') ? notAFolder(path) : error
  })
  if (stats && !stats.isDirectory()) throw notAFolder(path)
  if (!stats && !options.createIfMissing) throw missing(path)
  if (!stats) await makeFolder(path)

  const root = await realpath(path)
  const file = join(root, SHARDING_FILE)
  // Taking the lock creates the file, so a folder without one is judged first.
  if (!(await unlessGone(stat(file)))) await chooseSharding(root, undefined, wanted, options)
  const lock = await lockFolder(root, SHARDING_FILE, options)
  if (!lock) throw await inUse(root)
  try {
    const handle = lock.file
    if (!handle) throw missing(path)
    const text = await readSharding(handle)
    const { sharding, state } = await chooseSharding(root, text, wanted, options)
    if (state !== 'stored') {
      if (text !== '') await writeFile(join(root, `.${SHARDING_FILE}.damaged`), await handle.readFile())
      await writeSharding(handle, sharding)
      await syncFolder(root)
    }
    const message = `${file} was missing or damaged, and now names ${sharding.id}. No value was lost.`
    const salvaged = state === 'salvaged' ? [{ message, file, repaired: true }] : []
    return { folder: new Folder(root, sharding), lock, salvaged }
  } catch (error) {
    await lock.release()
    throw error
  }
}

/** The function to use, given the text of the SHARDING file, and how it came to be. */
async function chooseSharding(
  root: string,
  text: string | undefined,
  wanted: Sharding,
  options: OpenOptions,
): Promise<{ sharding: Sharding; state: 'stored' | 'new' | 'salvaged' }> {
  const named = text === undefined ? undefined : parseSharding(text, root)
  const { files, other } = await sample(root)
  const fits = (sharding: Sharding, file: string): boolean => fileOf(keyOf(file) ?? '', sharding) === file
  const used = shardingsOfLength(files[0]?.indexOf('/') ?? 0).find((each) => files.every((file) => fits(each, file)))
  // One changed digit names another function, by which every key would be absent.
  const contradicted = named && used && (files.length > 1 || used.length !== named.length)
  if (named && (!contradicted || files.some((file) => fits(named, file)))) return { sharding: named, state: 'stored' }

  // An empty SHARDING file by itself is what a crash leaves of a store that was being created.
  if (!text && other === undefined) {
    if (!options.createIfMissing) throw missing(root)
    return { sharding: wanted, state: 'new' }
  }
  if (text === undefined && files.some((file) => file.includes('/BCIQ'))) {
    throw new InvalidArgumentError(
      `${root} looks like a folder of blockstore-fs, which names its files differently. Nothing was changed. ` +
        'Copy its blocks into a new store.',
    )
  }
  if (text === undefined && !used) {
    throw new InvalidArgumentError(
      `${root} is not a flatfs store: it holds ${quote(other ?? '')} and no ${SHARDING_FILE} file. ` +
        'Nothing was changed. Give the store a folder of its own.',
    )
  }
  if (options.salvage) return { sharding: used ?? wanted, state: 'salvaged' }
  const problem = text === undefined ? 'is missing' : named ? 'does not match where the files lie' : 'is damaged'
  throw new CorruptError(
    `${root}: the ${SHARDING_FILE} file ${problem}. Nothing was changed. ` +
      `Open or scrub the store with salvage to write it anew, as ${(used ?? wanted).id}.`,
  )
}

/** A few data files, from different shards, and the name of anything that an empty folder would not hold. */
async function sample(root: string): Promise<{ files: string[]; other: string | undefined }> {
  const files: string[] = []
  let other: string | undefined
  for await (const entry of await opendir(root)) {
    if (HARMLESS.has(entry.name) || entry.name === SHARDING_FILE) continue
    other ??= entry.name
    if (!entry.isDirectory() || !isShardName(entry.name)) continue
    // A shard that cannot be listed is for the reads and jobs to report.
    for await (const { name } of await opendir(join(root, entry.name)).catch(() => [])) {
      if (keyOf(`${entry.name}/${name}`) === undefined) continue
      files.push(`${entry.name}/${name}`)
      break
    }
    if (files.length === SAMPLED_FILES) break
  }
  return { files, other }
}

async function readSharding(file: FileHandle): Promise<string> {
  const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(MAX_SHARDING_BYTES), position: 0 })
  return buffer.toString('utf8', 0, bytesRead)
}

/** In place, since the lock belongs to this very file. */
async function writeSharding(file: FileHandle, { id }: Sharding): Promise<void> {
  await file.truncate()
  await file.write(`${id}\n`, 0)
  await file.sync()
}

/** A synced write is lost with its folder unless the folders above that are synced too. */
async function makeFolder(path: string): Promise<void> {
  const first = await mkdir(path, { recursive: true })
  if (first === undefined) return
  for (let made = path; made.length >= first.length; made = dirname(made)) await syncFolder(dirname(made))
}

function missing(path: string): InvalidArgumentError {
  return new InvalidArgumentError(`There is no flatfs store at ${path}. Check the path, and that its disk is mounted.`)
}

function notAFolder(path: string): InvalidArgumentError {
  return new InvalidArgumentError(`${path} is not a folder, so it cannot hold a flatfs store.`)
}
