import { type StatsFs, statfsSync } from 'node:fs'

/** What the file system of `path` has left for this user. Either figure is `Infinity` if the file system gives none. */
export function roomOn(path: string): { bytes: number; files: number } {
  // Blocks are counted in units of frsize, which older versions of Node leave out. On most file systems it equals bsize.
  const { bavail, bsize, frsize, blocks, ffree }: StatsFs & { frsize?: number } = statfsSync(path)
  return {
    // Some file systems, such as those over object stores, give no size.
    bytes: blocks === 0 ? Infinity : bavail * (frsize || bsize),
    // Those with no limit on inodes say that none is free. Where that is true, a write fails by itself.
    files: ffree === 0 ? Infinity : ffree,
  }
}
