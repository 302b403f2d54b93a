import { readFile, stat } from 'node:fs/promises'
import { LockedError } from '#core'

/**
 * The error for a folder whose lock is held. It names the way out and, on Linux, the process.
 *
 * @param shownAs - The folder as the app spelled it.
 */
export async function inUse(folder: string, shownAs: string = folder): Promise<LockedError> {
  const pid = await holderOf(folder).catch(() => undefined)
  const holder = pid === undefined ? 'this process or another' : pid === process.pid ? 'this process' : `process ${pid}`
  return new LockedError(
    `The store at ${shownAs} is in use, by ${holder}. Close it there first. Or let all of them share it: ` +
      'put "shared": true in cairnstore.json, or use openStore(directory, { shared: true }) or SharedDatastore.',
  )
}

/** A line of the list is like `1: FLOCK  ADVISORY  WRITE 812 08:01:5678 0 EOF`: the process, the device and the inode. */
async function holderOf(folder: string): Promise<number | undefined> {
  const { dev, ino } = await stat(folder, { bigint: true })
  const device = [(dev >> 8n) & 0xfffn, (dev & 0xffn) | ((dev >> 12n) & 0xfff00n)].map((part) =>
    part.toString(16).padStart(2, '0'),
  )
  const line = new RegExp(`^\\d+: FLOCK .* ([1-9]\\d*) ${device.join(':')}:${ino} `, 'm')
  return Number(line.exec(await readFile('/proc/locks', 'utf8'))?.[1]) || undefined
}
