import { lstat, open, opendir } from 'node:fs/promises'
import { join } from 'node:path'

const STRAY =
  /^(\.DS_Store|\._.*|\.localized|\.directory|\.gitkeep|\.gitignore|\.keep|Thumbs\.db|desktop\.ini|lost\+found)$/i

/** Whether it is what file managers, file systems and version control leave in a folder that a person would call empty. */
export function isStray(name: string): boolean {
  return STRAY.test(name)
}

/** Whether the error has one of these codes, such as `ENOENT`. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes((error as NodeJS.ErrnoException | undefined)?.code ?? '')
}

/** The call's result, or `undefined` if its file does not exist. */
export async function unlessGone<T>(call: Promise<T>): Promise<T | undefined> {
  try {
    return await call
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined
    throw error
  }
}

/** Puts the folder's list of names on stable storage, which syncing a file in it does not. */
export async function syncFolder(folder: string): Promise<void> {
  // Windows cannot open a folder, and does not need to.
  if (process.platform === 'win32') return
  const handle = await open(folder, 'r')
  try {
    await handle.sync()
  } finally {
    await handle.close()
  }
}

/** The sizes of the files in a folder and beneath it. A file that vanishes meanwhile counts as nothing. */
export async function folderSize(folder: string, signal?: AbortSignal): Promise<number> {
  let total = 0
  for await (const entry of (await unlessGone(opendir(folder, { bufferSize: 256 }))) ?? []) {
    signal?.throwIfAborted()
    const path = join(folder, entry.name)
    const size = entry.isDirectory() ? await folderSize(path, signal) : (await unlessGone(lstat(path)))?.size
    total += size ?? 0
  }
  return total
}
