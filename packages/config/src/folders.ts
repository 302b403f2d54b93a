import { existsSync } from 'node:fs'
import { open, readdir, rename, rm, stat } from 'node:fs/promises'
import { dirname, join, sep } from 'node:path'
import { InvalidArgumentError } from '#core'
import { hasCode, syncFolder } from '#disk'

export const SPEC_NAME = 'cairnstore.json'

/** What a folder holds. */
type FolderKind = 'spec' | 'kubo' | 'level' | 'flatfs' | 'sqlite' | 'lmdb' | 'other' | 'missing'

export function isUrl(where: string): boolean {
  return /^[a-z][a-z\d+.-]+:\/\//i.test(where)
}

/** A URL passes for a relative path, which would then be created. It is not shown, since it may hold a secret. */
export function refuseUrl(path: string, wanted: string, advice: string): void {
  if (!isUrl(path) || existsSync(path)) return
  throw new InvalidArgumentError(`This takes the path of ${wanted}, not a URL. ${advice}`)
}

/** Tells a folder's kind by the names in it. */
export async function kindOfFolder(directory: string): Promise<FolderKind> {
  refuseUrl(directory, 'a folder', `A store on a server is named in the ${SPEC_NAME} of a folder.`)
  let names: string[]
  try {
    names = await readdir(directory)
  } catch (cause) {
    if (hasCode(cause, 'ENOENT')) return 'missing'
    if (!hasCode(cause, 'ENOTDIR')) throw cause
    throw new InvalidArgumentError(`${directory} is not a folder. Name the folder that holds the store.`, { cause })
  }
  if (names.includes(SPEC_NAME)) return 'spec'
  // Else `init` would write its default spec beside the one that was meant.
  const misnamed = names.find((name) => /^cairnstore\.json(c|5|\.json|\.txt)?$/i.test(name))
  if (misnamed) throw new InvalidArgumentError(`${join(directory, misnamed)} is not read. Rename it to ${SPEC_NAME}.`)
  if (await isKuboRepo(directory)) return 'kubo'
  if (names.includes('SHARDING')) return 'flatfs'
  if (names.includes('cairnstore.sqlite')) return 'sqlite'
  if (names.includes('cairnstore.mdb')) return 'lmdb'
  return names.some((name) => /^(CURRENT|MANIFEST-\d+|\d{6,}\.ldb)$/.test(name)) ? 'level' : 'other'
}

export async function isKuboRepo(directory: string): Promise<boolean> {
  const found = await Promise.allSettled(['config', 'datastore_spec'].map((name) => stat(join(directory, name))))
  return found.every((result) => result.status === 'fulfilled' && result.value.isFile())
}

/** Whether a path is the folder, or lies beneath it. Both are resolved. */
export function isInside(path: string, folder: string): boolean {
  return path === folder || path.startsWith(folder.endsWith(sep) ? folder : folder + sep)
}

/** Puts the file in place whole, on stable storage, though other processes do the same, unless they name one `partial`. */
export async function writeWhole(
  path: string,
  text: string,
  partial = `${path}.${crypto.randomUUID().slice(0, 8)}.partial`,
): Promise<void> {
  try {
    const file = await open(partial, 'w')
    try {
      await file.writeFile(text)
      await file.sync()
    } finally {
      await file.close()
    }
    await rename(partial, path)
  } catch (error) {
    await rm(partial, { force: true }).catch(() => {})
    throw error
  }
  await syncFolder(dirname(path))
}
