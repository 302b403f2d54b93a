import type { Transaction } from 'lmdb'
import type { Entry, Range } from '#core'
import { damagedKey } from '../checksums.js'
import { NO_VALUE, fillChunk } from '../chunks.js'
import type { Reader } from '../engine.js'
import { type Environment, MAX_KEY_BYTES } from './environment.js'
import { hasKey, unseal } from './values.js'

/** Reads through LMDB, which is quick, and can crash on a damaged page. */
export class NativeReader implements Reader {
  readonly #environment: Environment
  readonly #options: { transaction: Transaction } | undefined

  constructor(environment: Environment, transaction?: Transaction) {
    this.#environment = environment
    this.#options = transaction && { transaction }
  }

  get(key: string): Uint8Array | undefined {
    const stored = this.#options ? this.#environment.get(key, this.#options) : this.#environment.getBinaryFast(key)
    return stored && unseal(key, stored)
  }

  fill(chunk: Entry[], range: Range): boolean {
    // Keys start with a slash, and the format's entry lies after them.
    const gte = range.gte !== undefined && range.gte > '/' ? range.gte : '/'
    const lt = range.lt !== undefined && range.lt < '0' ? range.lt : '0'
    const [low, high] = [clipped(gte), clipped(lt)]
    // A bound that was cut lies just before the one that was given.
    const [takesLow, takesHigh] = [low === gte, high !== lt]
    const rows = this.#environment.getRange(
      range.reverse
        ? { ...this.#options, start: high, exclusiveStart: !takesHigh, end: low, inclusiveEnd: takesLow, reverse: true }
        : { ...this.#options, start: low, exclusiveStart: !takesLow, end: high, inclusiveEnd: takesHigh },
    )
    return fillChunk(chunk, range, rows as Iterable<Entry>, range.keysOnly ? toKey : toEntry)
  }
}

export function toEntry({ key, value }: Entry): Entry {
  return { key, value: unseal(key, value) }
}

export function toKey({ key, value }: Entry): Entry {
  if (!hasKey(key, value)) throw damagedKey()
  return { key, value: NO_VALUE }
}

/** LMDB takes no bound that is longer than a key may be. */
function clipped(bound: string): string | Uint8Array {
  if (3 * bound.length <= MAX_KEY_BYTES || Buffer.byteLength(bound) <= MAX_KEY_BYTES) return bound
  return Buffer.from(bound).subarray(0, MAX_KEY_BYTES)
}
