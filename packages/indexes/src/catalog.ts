import { type CallOptions, ConflictError, CorruptError, type Datastore, type Expectation, json } from '#core'
import { upToDate, withoutConditions } from '#kit'
import { type Definition, spell } from './definitions.js'
import { DEFINITIONS_KEY, Index, decodeIndexes, encodeIndexes } from './format.js'

/** Holds the definitions that this wrapper was given (`wanted`), and the stored ones, which every writer maintains. */
export class Catalog {
  readonly wanted: readonly Definition[]
  /** The stored ones, as last read. */
  indexes: readonly Index[] = []
  /**
   * The wanted definitions have yet to be stored, or the stored ones upgraded to this format. Once this is false, an
   * index that another process drops is not stored again.
   */
  isPending = false
  /** Why the stored ones could not be read. */
  damage: CorruptError | undefined
  /** The condition that the stored definitions are still as last read. It is empty if their bytes were unreadable. */
  expect: Expectation[] = []
  /** By the definition's spelling: why this process could not build it. */
  readonly setbacks = new Map<string, unknown>()
  readonly #spellings: readonly string[]
  readonly #child: Datastore

  constructor(child: Datastore, wanted: readonly Definition[]) {
    this.#child = child
    this.wanted = wanted
    this.#spellings = wanted.map(spell)
  }

  /** The spellings (see `spell`) of the definitions that the caller declares: a guest's own, or else this wrapper's. */
  declaredBy({ declaredIndexes }: CallOptions): readonly string[] {
    return declaredIndexes ?? this.#spellings
  }

  async load(options: CallOptions): Promise<void> {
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
    const isPending =
      damage !== undefined ||
      (this.isPending && !this.wanted.every((each) => find(indexes, each))) ||
      indexes.some(isOutdated)
    Object.assign(this, { expect, indexes, damage, isPending })
  }

  /**
   * Adds `added` to the stored definitions, and also the wanted ones if they are still pending.
   *
   * @param kept - If given, every stored definition whose spelling is not listed here is dropped.
   * @returns The indexes that it dropped.
   */
  async save(
    options: CallOptions,
    isGuarded: boolean,
    added: readonly Definition[] = [],
    kept?: readonly string[],
  ): Promise<Index[]> {
    // Unreadable definitions cannot be guarded with `expect`, so look again: another process may have repaired them.
    if (this.damage) await this.load(options)
    for (;;) {
      const dropped = this.indexes.filter(({ spelling }) => kept?.includes(spelling) === false)
      const indexes = this.indexes.filter((index) => !dropped.includes(index))
      for (const definition of [...(this.isPending ? this.wanted : []), ...added]) {
        if (!find(indexes, definition)) indexes.push(new Index(definition))
      }
      const isSame = dropped.length === 0 && indexes.length === this.indexes.length && !indexes.some(isOutdated)
      if (!this.damage && isSame) return []
      const record = { key: DEFINITIONS_KEY, value: encodeIndexes(indexes) }
      // Old-format indexes are rebuilt in place. Their entries stay meanwhile, so a unique index stays enforced.
      const restarts = indexes
        .filter(isOutdated)
        .map(({ root }) => ({ key: root, value: json.encode({ recheck: {} }) }))
      const own = { ...withoutConditions(options), expiresAt: Infinity, expect: isGuarded ? this.expect : undefined }
      try {
        await this.#child.batch(
          [record, ...restarts].map((each) => ({ type: 'put', ...each })),
          own,
        )
        Object.assign(this, {
          expect: [record],
          indexes: decodeIndexes(record.value),
          damage: undefined,
          isPending: false,
        })
        return dropped
      } catch (error) {
        if (!(error instanceof ConflictError && error.key === DEFINITIONS_KEY)) throw error
        await this.load(options)
      }
    }
  }
}

export function find(indexes: readonly Index[], wanted: Definition): Index | undefined {
  const wantedSpelling = spell(wanted)
  return indexes.find(({ spelling }) => spelling === wantedSpelling)
}

function isOutdated(index: Index): boolean {
  return index.isOutdated
}
