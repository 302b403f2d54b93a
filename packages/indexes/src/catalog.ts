import {
  type CallOptions,
  ConflictError,
  CorruptError,
  type Datastore,
  type Expectation,
  UnsupportedError,
} from '#core'
import { upToDate, withoutConditions } from '#kit'
import { type Definition, isSame } from './definitions.js'
import { DEFINITIONS_KEY, Index, decodeIndexes, encodeIndexes } from './format.js'

/** The definitions that a wrapper was given, and those that are stored, by which every writer goes. */
export class Catalog {
  readonly wanted: readonly Definition[]
  /** The stored ones, as last read. */
  indexes: readonly Index[] = []
  /** The wanted ones are yet to be stored. */
  isPending = false
  /** Why the stored ones could not be read. */
  damage: CorruptError | undefined
  /** That they are as last read. Bytes that cannot be read cannot be expected. */
  expect: Expectation[] = []
  /** By the index's name: why this process could not build it. */
  readonly setbacks = new Map<string, unknown>()
  readonly #child: Datastore

  constructor(child: Datastore, wanted: readonly Definition[]) {
    this.#child = child
    this.wanted = wanted
  }

  /** @param keepsUp - Throw if another process has replaced the wanted ones. */
  async load(options: CallOptions, keepsUp = false): Promise<void> {
    let expect: Expectation[] = []
    let indexes: Index[] = []
    let damage: CorruptError | undefined
    try {
      const value = await this.#child.get(DEFINITIONS_KEY, upToDate(options))
      expect = [{ key: DEFINITIONS_KEY, value }]
      indexes = decodeIndexes(value)
    } catch (error) {
      if (!(error instanceof CorruptError)) throw error
      damage = error
    }
    const isCurrent = indexes.length === this.wanted.length && this.wanted.every((each) => find(indexes, each))
    if (keepsUp && !isCurrent && !damage && !this.isPending) throw outdated('Nothing was changed.')
    Object.assign(this, { expect, indexes, damage, isPending: !isCurrent || damage !== undefined })
  }

  /** Stores the wanted definitions. An index that has not changed keeps its entries. */
  async save(options: CallOptions, isGuarded: boolean): Promise<void> {
    // What could not be read cannot be expected, and another process may have repaired it since.
    if (this.damage) await this.load(options)
    while (this.isPending) {
      const indexes = this.wanted.map((definition) => find(this.indexes, definition) ?? new Index(definition))
      const record = { key: DEFINITIONS_KEY, value: encodeIndexes(indexes) }
      const own = { ...withoutConditions(options), expiresAt: Infinity, expect: isGuarded ? this.expect : undefined }
      try {
        await this.#child.batch([{ type: 'put', ...record }], own)
        Object.assign(this, { expect: [record], indexes, damage: undefined, isPending: false })
      } catch (error) {
        if (!(error instanceof ConflictError && error.key === DEFINITIONS_KEY)) throw error
        await this.load(options)
      }
    }
  }
}

export function find(indexes: readonly Index[], wanted: Definition): Index | undefined {
  return indexes.find(({ definition }) => isSame(definition, wanted))
}

export function outdated(outcome = ''): UnsupportedError {
  return new UnsupportedError(
    `The store has since been opened with other index definitions, so those of this process are outdated. ${outcome && `${outcome} `}` +
      'Open it again with the current ones.',
  )
}
