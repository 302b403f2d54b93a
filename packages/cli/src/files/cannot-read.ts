import { getSystemErrorMap } from 'node:util'
import { IOError, InvalidArgumentError } from '#core'
import { hasCode } from '#disk'
import { messageOf } from '#kit'

/** The system's words for an error, without the call and the path that Node adds. */
export function reasonOf(error: unknown): string {
  return getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0)?.[1] ?? messageOf(error)
}

/** A system error on a path that the user named, as wrong usage if the path is at fault. Any other error passes. */
export function cannotRead(path: string, cause: unknown): unknown {
  if ((cause as NodeJS.ErrnoException).errno === undefined) return cause
  const Kind = hasCode(cause, 'ENOENT', 'ENOTDIR', 'EISDIR') ? InvalidArgumentError : IOError
  return new Kind(`Cannot read ${path}: ${hasCode(cause, 'EISDIR') ? 'it is a folder' : reasonOf(cause)}.`, { cause })
}
