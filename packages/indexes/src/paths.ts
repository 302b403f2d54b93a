// A path is the values of an index's fields in one entry, as `key` spells them.

import { type KeyPart, key } from '#core'
import type { IndexField } from './definitions.js'

/** Stands for a field that the record lacks. It sorts before every value, and no value is spelled so. */
export const LACKING = '/!'

/** One value of a field, as a part of a path. */
export function partOf(value: KeyPart, field: IndexField | undefined): string {
  return key(typeof field === 'object' && typeof value === 'string' ? fold(value) : value)
}

/**
 * Folds two texts to the same result exactly when they match under Unicode's canonical caseless match. Mapping to upper
 * case and back joins what case folding joins, such as ß and ss. It would also join the dotless ı and i, which are
 * different letters, so ı is left alone.
 */
function fold(text: string): string {
  const folded = text.normalize('NFD').replace(/[^ı]+/g, (run) => run.toLowerCase().toUpperCase().toLowerCase())
  return folded.replaceAll('ς', 'σ').normalize('NFC')
}

/** Splits text that begins with a path of so many parts. `undefined` unless something follows the path. */
export function splitPath(text: string, parts: number): [path: string, rest: string] | undefined {
  let end = 0
  for (let left = parts; left > 0 && end >= 0; left--) end = text.indexOf('/', end + 1)
  return end < 0 ? undefined : [text.slice(0, end), text.slice(end)]
}

/** The groups that a path belongs to: each prefix of it that `equals` could give, starting with the empty one. */
export function groupsOf(path: string): string[] {
  const groups = ['']
  for (const part of path.split('/').slice(1)) {
    if (`/${part}` === LACKING) break
    groups.push(`${groups.at(-1)}/${part}`)
  }
  return groups
}
