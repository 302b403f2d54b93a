import { type FileHandle, rm, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { hasCode, unlessGone } from './files.js'
import { type LockOptions, openToLock, tryLock, tryLockFolder } from './system-lock.js'

export interface FolderLock {
  /** The locked file, unless a reader found none. On Windows no other handle can read or write it. */
  readonly file: FileHandle | undefined
  /** @param remove - Delete the file too. */
  release(remove?: boolean): Promise<void>
}

/**
 * Takes the system's locks on a folder and on a file in it, which it creates if need be; `undefined` if either is held,
 * in this process or another. They end with the process, so none is ever stale.
 *
 * The file's is the one that other programs, and other machines, see. The folder's still stands if the file is deleted.
 */
export async function lockFolder(
  folder: string,
  name: string,
  options: LockOptions = {},
): Promise<FolderLock | undefined> {
  const path = join(folder, name)
  const outer = await tryLockFolder(folder, options)
  if (!outer) return undefined
  const file = await lockFile(path, options).catch(async (error: unknown) => {
    if (options.readOnly && hasCode(error, 'ENOENT')) return 'none' as const
    await outer.close()
    throw error
  })
  if (!file) return void (await outer.close())
  if (file === 'none') return { file: undefined, release: () => outer.close() }

  const release = async (remove = false): Promise<void> => {
    const unlink = (): Promise<void> => rm(path, { force: true }).catch(() => {})
    // Windows deletes no file that is held. Elsewhere, one that is let go may be the next holder's.
    const early = process.platform !== 'win32'
    if (remove && early) await unlink()
    await file.close().finally(() => outer.close())
    if (remove && !early) await unlink()
  }
  return { file, release }
}

async function lockFile(path: string, options: LockOptions): Promise<FileHandle | undefined> {
  for (;;) {
    const handle = await openToLock(path, options)
    let held = false
    try {
      if (!handle || !(await tryLock(handle, options))) return undefined
      // Kubo removes its lock file as it lets go, and a lock on a removed file keeps nobody out.
      const [ours, named] = await Promise.all([handle.stat(), unlessGone(stat(path))])
      held = ours.ino === named?.ino && ours.dev === named.dev
      if (held) return handle
    } finally {
      if (!held) await handle?.close()
    }
  }
}
