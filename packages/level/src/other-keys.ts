// A Level database may hold keys that no call of ours can name. A listing that passed over them would give a backup or a
// copy that looks whole and is not.

import { type CallOptions, type Range, UnsupportedError, compareKeys } from '#core'
import { boundsOfPrefix, isWithinJob, quote } from '#kit'

const OURS = boundsOfPrefix('')
const JOBS = ['check', 'scrub', 'gc']

/** An abstract-level database's `iterator`. */
type OpenIterator = (options: object) => { all(): Promise<[key: unknown, value: unknown][]> }

/**
 * Whether a scan claims to list the whole store. One open bound is enough, since a mount lists a store in several
 * parts. A job's scan does not count, since jobs look only after our own keys. Nor does a sample, for which any few
 * keys will do.
 */
export function listsAll({ gte, lt, ordered, limit }: Range, options: CallOptions): boolean {
  const isOpen = compareKeys(gte ?? '', OURS.gte) <= 0 || compareKeys(lt ?? OURS.lt, OURS.lt) >= 0
  const isSample = ordered === false && limit !== undefined
  return isOpen && !isSample && !JOBS.some((job) => isWithinJob(job, options))
}

/** A key that does not start with `/`, if there is one. */
export async function findOtherKey(iterator: OpenIterator): Promise<Uint8Array | undefined> {
  const encoder = new TextEncoder()
  for (const bounds of [{ gte: encoder.encode(OURS.lt) }, { lt: encoder.encode(OURS.gte) }]) {
    const [row] = await iterator({ ...bounds, keyEncoding: 'view', values: false, limit: 1 }).all()
    if (row) return row[0] as Uint8Array
  }
  return undefined
}

/** @param path - The store as messages show it. */
export function otherKeysError(path: string, key: string | Uint8Array): UnsupportedError {
  const shown = quote(typeof key === 'string' ? key : new TextDecoder().decode(key))
  return new UnsupportedError(
    `${path} holds keys of another program that are not valid here, such as ${shown}, so it cannot be listed whole. ` +
      'To bring them in, copy its entries to a new store through toAbstractLevel, as docs/level-and-unstorage.md shows. ' +
      'To pass over them, give a prefix, or set ignoreOtherKeys.',
  )
}
