import { open, stat } from 'node:fs/promises'
import { tryLock } from 'fs-native-extensions'
import { unlessGone } from './files.js'

export interface FileLock {
  release(): Promise<void>
}

/**
 * Takes the system's lock on a file, which it creates if need be; `undefined` if it is held, in this process or another.
 * The lock ends with the process, so none is ever stale.
 */
export async function lockFile(path: string): Promise<FileLock | undefined> {
  for (;;) {
    const handle = await open(path, 'a')
    let held = false
    try {
      if (!tryLock(handle.fd)) return undefined
      // Kubo removes its lock file as it lets go, and a lock on a removed file keeps nobody out.
      const [ours, named] = await Promise.all([handle.stat(), unlessGone(stat(path))])
      held = ours.ino === named?.ino && ours.dev === named.dev
      if (held) return { release: () => handle.close() }
    } finally {
      if (!held) await handle.close()
    }
  }
}
