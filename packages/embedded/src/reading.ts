import { openSync } from 'node:fs'

/** A file's descriptor, or `undefined` if there is no such file. */
export function openToRead(file: string): number | undefined {
  try {
    return openSync(file, 'r')
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined
    throw error
  }
}
