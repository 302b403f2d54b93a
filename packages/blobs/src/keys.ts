// What lies beneath /.blobs, in key order. A head comes after its pieces, so a copy made in that order has them first.
//
//   beats/<name>/v1-<id>           When a long write last showed that it is alive
//   claims/<name>/v1-<id>          Written before a version's pieces, and deleted before them
//   data/<name>/v1-<id>-<index>    A piece
//   names/<name>                   The head: which version the name has

import { randomBytes } from 'node:crypto'
import { InvalidKeyError, LimitError } from '#core'
import { BLOBS_PREFIX, kindOf, quote, utf8Length } from '#kit'

export const HEADS_PREFIX = `${BLOBS_PREFIX}/names`

/** What one write stores under a name. */
export interface Version {
  name: string
  id: string
}

export const ID = /^[\da-f]{24}$/
const KEY_OF_VERSION =
  /^\/\.blobs\/(?:(?:beats|claims)\/(.+)\/v1-([\da-f]{24})|data\/(.+)\/v1-([\da-f]{24})-[\da-f]{8})$/s

export function newVersion(name: string): Version {
  return { name, id: randomBytes(12).toString('hex') }
}

/** Stores drop a `/` at the end of a key. A NUL after the `/` protects it, and keeps the names in order. */
export function headKey(name: string): string {
  return `${HEADS_PREFIX}/${escaped(name).replace(/[/\0]$/, '$&\0')}`
}

/** No name that starts with this text has an earlier head key. */
export function firstHeadKey(start: string): string {
  return `${HEADS_PREFIX}/${escaped(start)}`
}

export function nameOfHead(key: string): string {
  return unescaped(key.slice(HEADS_PREFIX.length + 1).replace(/\0$/, ''))
}

export function beatKey({ name, id }: Version): string {
  return `${BLOBS_PREFIX}/beats/${escaped(name)}/v1-${id}`
}

export function claimKey({ name, id }: Version): string {
  return `${BLOBS_PREFIX}/claims/${escaped(name)}/v1-${id}`
}

export function pieceKey({ name, id }: Version, index: number): string {
  return `${BLOBS_PREFIX}/data/${escaped(name)}/v1-${id}-${index.toString(16).padStart(8, '0')}`
}

/** The version that a piece, claim or beat belongs to. `undefined` for any key that this format does not make. */
export function versionOf(key: string): Version | undefined {
  const match = KEY_OF_VERSION.exec(key)
  const [name, id] = [match?.[1] ?? match?.[3], match?.[2] ?? match?.[4]]
  return name && id ? { name: unescaped(name), id } : undefined
}

export function checkName(name: string, maxKeyBytes: number): void {
  if (typeof name !== 'string') throw new InvalidKeyError(`A blob's name must be a string, not ${kindOf(name)}.`)
  if (name === '') throw new InvalidKeyError("A blob's name cannot be empty.")
  if (!name.isWellFormed()) {
    throw new InvalidKeyError(`The blob name ${quote(name)} holds a lone surrogate, which UTF-8 cannot store.`)
  }
  const limit = maxKeyBytes - pieceKey({ name: '', id: '0'.repeat(24) }, 0).length
  if (utf8Length(escaped(name)) > limit) {
    throw new LimitError(`The blob name ${quote(name)} is longer than this store's limit of ${limit} bytes.`)
  }
}

/**
 * Stores take any key that contains /.cairnstore/ for a wrapper's record, and let it use the space that is reserved on
 * a full disk. A NUL keeps a blob's name from looking like such a key.
 */
function escaped(name: string): string {
  return name.replaceAll('.cairnstore', '$&\0')
}

function unescaped(part: string): string {
  return part.replaceAll('.cairnstore\0', '.cairnstore')
}
