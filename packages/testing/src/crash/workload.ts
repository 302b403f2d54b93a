import { areUint8ArraysEqual } from 'uint8array-extras'
import type { Datastore, Operation } from '#core'
import { SeededRandom } from '../seeded-random.js'

/** A write, by the version that it gives each key. Version 0 deletes. */
export interface Write {
  /** No two writes of one lane are under way at once, and no two lanes share a key. */
  lane: number
  versions: [key: string, version: number][]
  atomic: boolean
}

/** The version that each stored key holds. */
export type Contents = [key: string, version: number][]

/** Stands for bytes that no write stored. */
export const TORN = -1
export const LANES = 4

const KEYS_PER_LANE = 32
const VERSION_BYTES = 4
/** Some values span several pages of a file, so that a kill can tear them. */
const SIZES = [16, 300, 300, 3000, 3000, 10_000, 70_000]

/** The bytes of a version, which name it, so that a reader can tell them from any others. */
function valueOf(version: number, maxBytes: number): Uint8Array {
  const random = new SeededRandom(version)
  const value = random.bytes(Math.min(maxBytes, VERSION_BYTES + random.below(random.pick(SIZES))))
  new DataView(value.buffer).setUint32(0, version)
  return value
}

/** A random write of one key or several. */
export function nextWrite(store: Datastore, lane: number, random: SeededRandom): Write {
  const size = random.oneIn(2) ? 1 : 2 + random.below(7)
  const keys = new Set(Array.from({ length: size }, () => `/L${lane}-${random.below(KEYS_PER_LANE)}`))
  return {
    lane,
    versions: [...keys].map((key) => [key, random.oneIn(5) ? 0 : 1 + random.below(2 ** 32 - 1)]),
    atomic: store.traits.atomicBatch,
  }
}

export function perform(store: Datastore, { versions }: Write, sync = false): Promise<void> {
  const operations = versions.map(([key, version]): Operation =>
    version === 0 ? { type: 'delete', key } : { type: 'put', key, value: valueOf(version, store.traits.maxValueBytes) },
  )
  const [only] = operations
  if (!only || operations.length > 1) return store.batch(operations, { sync })
  return only.type === 'put' ? store.put(only.key, only.value, { sync }) : store.delete(only.key, { sync })
}

/** The version whose bytes these are. */
export function versionOf(store: Datastore, value: Uint8Array): number {
  if (value.length < VERSION_BYTES) return TORN
  const version = new DataView(value.buffer, value.byteOffset).getUint32(0)
  return version > 0 && areUint8ArraysEqual(value, valueOf(version, store.traits.maxValueBytes)) ? version : TORN
}

export async function readContents(store: Datastore): Promise<Contents> {
  const contents: Contents = []
  for await (const { key, value } of store.query()) contents.push([key, versionOf(store, value)])
  return contents
}
