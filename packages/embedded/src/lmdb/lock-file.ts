// By record locks on its lock file, LMDB knows who has a store open. A process loses those when it closes any
// descriptor of that file, as a copy of the folder does. The next process to open would then set the table of readers
// and the write lock up anew, and reuse pages that this one is reading.

import { type FileHandle, open } from 'node:fs/promises'
import { keepSharedLock } from '#disk'

/** Every process locks this byte, and the one at its id. */
const IN_USE = 0

/** Takes those locks a second time, in a way that lasts until the handle is closed. LMDB must have taken them already. */
export async function keepLocks(file: string): Promise<FileHandle> {
  const handle = await open(`${file}-lock`, 'r')
  try {
    for (const byte of [IN_USE, process.pid]) await keepSharedLock(handle, byte)
    return handle
  } catch (error) {
    await handle.close()
    throw error
  }
}
