import CRC32 from 'crc-32'
import type { Sharding } from './sharding.js'

// A file is named by its path inside the store, with `/` between the parts on every system.

const EXTENSION = '.data'
/** Starts each part of an escaped name. No name of Kubo's does. */
const ESCAPED = '@'
/** An escaped name is cut into parts of this length, of which all but the last are folders. */
const PART_LENGTH = 240
const KUBO_NAME = /^[0-9A-Z+_=-]+$/
const BASE32 = 'ABCDEFGHIJKLMNOPQRSTUVWXYZ234567'

/** The longest key that Kubo can keep: its name and the extension fill the 255 bytes that a file's name may have. */
export const MAX_KEY_BYTES = 1 + 255 - EXTENSION.length

/** Where the key's value lies. */
export function fileOf(key: string, sharding: Sharding): string {
  const name = key.slice(1)
  if (KUBO_NAME.test(name)) return `${sharding.folderOf(name)}/${name}${EXTENSION}`
  const escaped = escape(name)
  // Apps' keys often start or end alike, so they are spread by a hash.
  let file = sharding.folderOf(hashOf(key))
  for (let at = 0; at < escaped.length; at += PART_LENGTH) file += `/${ESCAPED}${escaped.slice(at, at + PART_LENGTH)}`
  return file + EXTENSION
}

/** The key that a file in a shard is named after, be it the right shard or not; `undefined` for a stray file. */
export function keyOf(file: string): string | undefined {
  if (!file.endsWith(EXTENSION)) return undefined
  const name = file.slice(file.indexOf('/') + 1, -EXTENSION.length)
  if (KUBO_NAME.test(name)) return `/${name}`
  if (!name.startsWith(ESCAPED)) return undefined
  const escaped = name.slice(1).replaceAll(`/${ESCAPED}`, '')
  let plain: string
  try {
    plain = decodeURIComponent(escaped.replaceAll('+', '/'))
  } catch {
    return undefined
  }
  const isKey = plain !== '' && !plain.endsWith('/') && Buffer.byteLength(plain) < MAX_KEY_BYTES
  return isKey && !KUBO_NAME.test(plain) && escape(plain) === escaped ? `/${plain}` : undefined
}

/** Whether some sharding function could give a folder this name. */
export function isShardName(name: string): boolean {
  return KUBO_NAME.test(name)
}

/** Whether a name inside a shard is a leading part of a long escaped name. */
export function isPartName(name: string): boolean {
  return name.length === ESCAPED.length + PART_LENGTH && name.startsWith(ESCAPED) && !name.endsWith(EXTENSION)
}

/** The folders that the file lies in, innermost first, without the store's own. */
export function foldersOf(file: string): string[] {
  const folders: string[] = []
  for (let end = file.lastIndexOf('/'); end > 0; end = file.lastIndexOf('/', end - 1)) folders.push(file.slice(0, end))
  return folders
}

/** Lower-case ASCII only, so that no file system can fold two names into one. */
function escape(name: string): string {
  return name.replace(/[^a-z0-9_-]/gu, (character) =>
    character === '/' ? '+' : Buffer.from(character).toString('hex').replace(/../g, '%$&'),
  )
}

/** Six base32 letters. */
export function hashOf(text: string): string {
  const crc = CRC32.str(text)
  let hash = ''
  for (let shift = 25; shift >= 0; shift -= 5) hash += BASE32.charAt((crc >>> shift) & 31)
  return hash
}
