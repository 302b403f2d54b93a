import { type StatsFs, openSync, statfsSync } from 'node:fs'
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

/** The bytes that are left on a file's disk. Threads need this too, and `roomOn` would have them load all of core. */
export function freeOnDisk(file: string): number {
  const { bavail, bsize, frsize, blocks }: StatsFs & { frsize?: number } = statfsSync(dirname(file))
  return blocks === 0 ? Infinity : bavail * (frsize || bsize)
}
