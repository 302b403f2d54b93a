// How a version becomes a name's, and how it goes. Writers and gc, in any process, keep to one rule: pieces are deleted
// only by whoever has deleted the claim and then found that the head names another version. A writer expects its claim
// as it puts the head, and looks for it again afterwards. So of a writer and a sweeper, at least one sees the other.

import {
  type BatchOptions,
  type CallOptions,
  ConflictError,
  CorruptError,
  type Datastore,
  type Expectation,
  type Operation,
  UnsupportedError,
} from '#core'
import { checkExpectations, keysOf } from '#kit'
import { type Head, countPieces, damaged, decodeHead } from './format.js'
import { type Version, beatKey, claimKey, headKey, pieceKey } from './keys.js'
import type { Turns } from './turns.js'

export const DELETES_PER_BATCH = 64

/** Where one wrapper changes blobs. */
export interface Site {
  store: Datastore
  turns: Turns
}

/** A name's head as it was found. With `damage`, nothing says which version it named. */
export interface Found {
  head?: Head | undefined
  damage?: CorruptError
  /** Holds while the head stays so. Empty if it cannot even be read. */
  expect: Expectation[]
}

/** Reads past any cache, which knows nothing of other processes. */
export function getFresh(store: Datastore, key: string, options: CallOptions): Promise<Uint8Array | undefined> {
  return store.get(key, { ...options, uncached: true })
}

/** Throws for an unknown format, so that nothing touches such a blob. */
export async function findHead(store: Datastore, name: string, options: CallOptions): Promise<Found> {
  const key = headKey(name)
  const expect: Expectation[] = []
  try {
    const value = await getFresh(store, key, options)
    expect.push({ key, value })
    return { head: value && decodeHead(name, value), expect }
  } catch (error) {
    if (!(error instanceof CorruptError)) throw error
    return { damage: expect[0] ? error : damaged(name, `its head cannot be read (${error.message})`, error), expect }
  }
}

/** Throws for damage too. */
export async function readHead(store: Datastore, name: string, options: CallOptions): Promise<Head | undefined> {
  const { head, damage } = await findHead(store, name, options)
  if (damage) throw damage
  return head
}

/**
 * Puts the head, or deletes it, on stable storage, and tells what it replaced.
 * @param conditions - Asked just before each try. If they fail, so does this, with `ConflictError`.
 */
export function replaceHead(
  { store, turns }: Site,
  name: string,
  value: Uint8Array | undefined,
  options: CallOptions,
  conditions: () => Expectation[] = () => [],
): Promise<Found> {
  return turns.until(name, options, async () => {
    const old = await findHead(store, name, options)
    if (!value && !old.head && !old.damage) return old
    const expect = [...conditions(), ...old.expect]
    return (await unlessHeadChanged(name, setHead(store, name, value, { ...options, expect }))) ? old : undefined
  })
}

export function setHead(
  store: Datastore,
  name: string,
  value: Uint8Array | undefined,
  options: BatchOptions,
): Promise<void> {
  const key = headKey(name)
  return writeIf(store, [value ? { type: 'put', key, value } : { type: 'delete', key }], { ...options, sync: true })
}

/** Makes sure that no write of this version can succeed any more. False if one has, or may have: its pieces must stay. */
export function revoke({ store, turns }: Site, version: Version, options: CallOptions): Promise<boolean> {
  const { name, id } = version
  const isAnothers = ({ head, damage }: Found): boolean => !damage && head?.id !== id
  return turns.until(name, options, async () => {
    const found = await findHead(store, name, options)
    if (!isAnothers(found)) return false
    const deletes = [claimKey(version), beatKey(version)].map(asDelete)
    const isRevoked = await unlessHeadChanged(name, writeIf(store, deletes, { ...options, expect: found.expect }))
    return isRevoked ? isAnothers(await findHead(store, name, options)) : undefined
  })
}

/** Deletes keys of a version that was revoked. False if a rollback or a restore has brought it back meanwhile. */
export async function deleteRevoked(
  store: Datastore,
  version: Version,
  keys: readonly string[],
  options: CallOptions,
): Promise<boolean> {
  try {
    await writeIf(store, keys.map(asDelete), { ...options, expect: [{ key: claimKey(version), value: undefined }] })
    return true
  } catch (error) {
    if (error instanceof ConflictError) return false
    throw error
  }
}

/** Deletes a version with this many pieces, unless it is the name's. */
export async function discard(site: Site, version: Version, pieces: number, options: CallOptions): Promise<void> {
  let isGarbage = await revoke(site, version, options)
  for (let first = 0; isGarbage && first < pieces; first += DELETES_PER_BATCH) {
    const length = Math.min(DELETES_PER_BATCH, pieces - first)
    const keys = Array.from({ length }, (_, index) => pieceKey(version, first + index))
    isGarbage = await deleteRevoked(site.store, version, keys, options)
  }
}

/** Deletes the version that a head named before it was replaced. Those of a damaged one are left to `gc`. */
export async function retire(site: Site, { head }: Found, options: CallOptions): Promise<void> {
  if (head) await discard(site, head, countPieces(head), options)
}

/** A batch with `expect`. Where the store cannot check all of it as it writes, it is checked just before. */
async function writeIf(store: Datastore, operations: readonly Operation[], options: BatchOptions): Promise<void> {
  try {
    await store.batch(operations, options)
  } catch (error) {
    if (!(error instanceof UnsupportedError)) throw error
    const { expect = [], ...plain } = options
    checkExpectations(expect, await Promise.all(keysOf(expect).map((key) => getFresh(store, key, plain))))
    // S3 can check the one key that it writes.
    const own = operations.length === 1 ? expect.filter(({ key }) => key === operations[0]?.key) : []
    const isNarrower = own.length > 0 && own.length < expect.length
    await (isNarrower ? writeIf(store, operations, { ...plain, expect: own }) : store.batch(operations, plain))
  }
}

async function unlessHeadChanged(name: string, write: Promise<void>): Promise<boolean> {
  try {
    await write
    return true
  } catch (error) {
    if (error instanceof ConflictError && error.key === headKey(name)) return false
    throw error
  }
}

function asDelete(key: string): Operation {
  return { type: 'delete', key }
}
