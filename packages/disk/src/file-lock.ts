import { open } from 'node:fs/promises'
import { tryLock } from 'fs-native-extensions'

export interface FileLock {
  release(): Promise<void>
}

/**
 * Takes the system's lock on a file, which it creates if need be; `undefined` if it is held, in this process or another.
 * The lock ends with the process, so none is ever stale.
 */
export async function lockFile(path: string): Promise<FileLock | undefined> {
  const handle = await open(path, 'a')
  let locked = false
  try {
    locked = tryLock(handle.fd)
  } finally {
    if (!locked) await handle.close()
  }
  return locked ? { release: () => handle.close() } : undefined
}
