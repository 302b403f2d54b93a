import { openSync, statfsSync } from 'node:fs'
import { dirname } from 'node:path'

/** A file's descriptor, or `undefined` if there is no such file. */
export function openToRead(file: string): number | undefined {
  try {
    return openSync(file, 'r')
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined
    throw error
  }
}

/** The bytes that are left on a file's disk. Some file systems give no size. */
export function freeOnDisk(file: string): number {
  const { bavail, bsize, blocks } = statfsSync(dirname(file))
  return blocks === 0 ? Infinity : bavail * bsize
}
