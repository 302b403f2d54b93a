import { existsSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import prettyBytes from 'pretty-bytes'
import { type Entry, IOError, UnsupportedError } from '#core'
import { roomOn } from '#disk'
import { declaredIndexes } from '#indexes'
import { quote, stackOf } from '#kit'
import type { Stack } from '../spec/stack-builder.js'
import { type Part, holdsData, partsOf } from './parts.js'
import type { MigrationPlan } from './types.js'

/** What an engine and our wrappers add to an entry, roughly, and on the generous side. */
const ENTRY_BYTES = 128
const SLACK = 1.15
/** For an engine's log, and the margin that a back end keeps free. */
const SPARE_BYTES = 16 * 1024 * 1024
const BLOCK_BYTES = 4096

/** Adds up what the new back ends will need. It does not count on compression. */
export class Room {
  entries = 0
  bytes = 0
  readonly #target: ReturnType<typeof stackOf>
  readonly #needs: Map<Part, number>
  readonly #indexes: number

  constructor(target: Stack) {
    this.#target = stackOf(target.store)
    this.#needs = new Map(partsOf(target).flatMap((part) => (holdsData(part) ? [[part, 0]] : [])))
    this.#indexes = declaredIndexes(target.store).spellings.length
  }

  /** Throws for a key that would land in memory. A journal's records are charged to each back end that has one. */
  add(entries: readonly Entry[], areRecords: boolean): void {
    for (const { key, value } of entries) {
      const isTaker = ({ layer, wrappers }: Part): boolean =>
        areRecords ? wrappers.some(({ kind }) => kind === 'history') : this.#target.reaches(key, layer)
      const size = (key.length + ENTRY_BYTES) * (1 + (areRecords ? 0 : this.#indexes)) + value.length
      let isKept = areRecords
      for (const [part, needed] of this.#needs) {
        if (!isTaker(part)) continue
        this.#needs.set(
          part,
          needed + (part.home.type === 'flatfs' ? Math.ceil(size / BLOCK_BYTES) * BLOCK_BYTES : size),
        )
        isKept = true
      }
      if (!isKept) {
        throw new UnsupportedError(`The new stack has no back end that keeps ${quote(key)}. Nothing was changed.`, {
          key,
        })
      }
      if (areRecords) continue
      this.entries++
      this.bytes += key.length + value.length
    }
  }

  /** For each disk or server. Throws if a disk has too little. */
  check(): MigrationPlan['room'] {
    const places = new Map<unknown, MigrationPlan['room'][number]>()
    for (const [{ home }, bytes] of this.#needs) {
      let folder = home.paths[0]
      while (folder !== undefined && !existsSync(folder)) folder = dirname(folder)
      const disk = folder === undefined ? home : statSync(folder).dev
      const freeBytes = folder === undefined ? Infinity : roomOn(folder).bytes
      const where = folder === undefined ? home.name : `The disk of ${home.name}`
      const place = places.get(disk) ?? { where, neededBytes: 0, ...(freeBytes < Infinity && { freeBytes }) }
      place.neededBytes += Math.ceil(bytes * SLACK) + SPARE_BYTES
      places.set(disk, place)
    }
    for (const { where, neededBytes, freeBytes = Infinity } of places.values()) {
      if (neededBytes <= freeBytes) continue
      throw new IOError(
        `${where} has ${prettyBytes(freeBytes)} free, and the migration needs about ${prettyBytes(neededBytes)} there, since ` +
          'the old data goes only once the new is verified. Nothing was changed. Make room, or give a path on another disk.',
        { unapplied: true },
      )
    }
    return [...places.values()]
  }
}
