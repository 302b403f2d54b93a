import type { Transaction } from 'lmdb'
import type { Entry, Range } from '#core'
import { boundsOfPrefix, intersect, successor } from '#kit'
import { damagedKey } from '../checksums.js'
import { NO_VALUE, fillChunk } from '../chunks.js'
import { Damaged, type Fault } from '../damage.js'
import type { Reader } from '../engine.js'
import { type Environment, MAX_KEY_BYTES } from './environment.js'
import { type Meta, valueOf } from './pages.js'
import { hasKey, unseal } from './values.js'
import { type Span, isWithin, overlap, spanOf, walk } from './walk.js'

const ALL_KEYS = boundsOfPrefix('')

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
    const { gte = '/', lt = '0' } = intersect(range, ALL_KEYS)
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

/** Reads the pages itself, which is slow, and survives any damage. */
export class CarefulReader implements Reader {
  readonly #fd: number
  readonly #withMeta: <T>(read: (meta: Meta) => T) => T
  readonly #damage: readonly Fault[]

  /**
   * @param withMeta - Runs a read while the pages of the header that it gives cannot be reused.
   * @param damage - Keys that it touches are refused, since their pages may look whole and be old.
   */
  constructor(fd: number, withMeta: <T>(read: (meta: Meta) => T) => T, damage: readonly Fault[]) {
    this.#fd = fd
    this.#withMeta = withMeta
    this.#damage = damage
  }

  get(key: string): Uint8Array | undefined {
    const chunk: Entry[] = []
    this.fill(chunk, { gte: key, lt: successor(key), limit: 1 })
    return chunk[0]?.value
  }

  fill(chunk: Entry[], range: Range): boolean {
    const wanted = spanOf(intersect(range, ALL_KEYS))
    return this.#withMeta((meta) =>
      fillChunk(chunk, range, this.#rows(meta, wanted, range.reverse === true), range.keysOnly ? toKey : toEntry),
    )
  }

  *#rows(meta: Meta, wanted: Span, reverse: boolean): Generator<Entry, void> {
    const known = this.#damage.flatMap((fault) => (fault.range ? [{ fault, span: spanOf(fault.range) }] : []))
    const near = known.filter(({ span }) => overlap(span, wanted))
    for (const visit of walk(this.#fd, meta, meta.data, wanted, reverse)) {
      if (visit.fault) throw new Damaged(visit.fault)
      const hit = visit.entries.length > 0 && near.find(({ span }) => overlap(span, visit.span))
      if (hit) throw new Damaged(hit.fault)
      for (const node of reverse ? visit.entries.toReversed() : visit.entries) {
        if (isWithin(wanted, node.key)) yield { key: node.key.toString(), value: valueOf(this.#fd, node) as Buffer }
      }
    }
  }
}

function toEntry({ key, value }: Entry): Entry {
  return { key, value: unseal(key, value) }
}

function toKey({ key, value }: Entry): Entry {
  if (!hasKey(key, value)) throw damagedKey()
  return { key, value: NO_VALUE }
}

/** LMDB takes no bound that is longer than a key may be. */
function clipped(bound: string): string | Uint8Array {
  if (3 * bound.length <= MAX_KEY_BYTES || Buffer.byteLength(bound) <= MAX_KEY_BYTES) return bound
  return Buffer.from(bound).subarray(0, MAX_KEY_BYTES)
}
