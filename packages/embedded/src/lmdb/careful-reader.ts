import type { Entry, Range } from '#core'
import { boundsOfPrefix, intersect, successor } from '#kit'
import { fillChunk } from '../chunks.js'
import { Damaged, type Fault } from '../damage.js'
import type { Reader } from '../engine.js'
import { toEntry, toKey } from './native-reader.js'
import { type Meta, valueOf } from './pages.js'
import { type Span, isWithin, overlap, spanOf, walk } from './walk.js'

const ALL_KEYS = boundsOfPrefix('')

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
