import { type Datastore, InvalidArgumentError, type ReadOptions, UnsupportedError } from '#core'
import { boundsOfPrefix, messageOf, quote, sameValue, stackOf, upToDate } from '#kit'
import { type Catalog, find } from '../catalog.js'
import { type Definition, isCovered, spell, stemOf } from '../definitions.js'
import { Fields, Misfit } from '../fields.js'
import { DEFINITIONS_KEY, type Index, type Standing, decodeIndexes, decodeStanding, isComplete } from '../format.js'
import { noteTotal, readTotal } from '../totals/read-total.js'
import { equalsOf } from './ranges.js'
import { type EntriesRead, readEntries } from './read-entries.js'
import type { IndexRequest, IndexRun } from './run.js'

/** Reads one wrapper's entries and totals, and only from an index that is complete before and after. */
export class Reader {
  readonly #child: Datastore
  readonly #catalog: Catalog
  /** By their spellings, those that were complete when last looked at. */
  readonly #complete = new Map<string, Index>()
  /** The ids of format 1 indexes that were found to have every entry that the current format needs. */
  readonly #lackNothing = new Set<string>()
  /** The stored definitions as last read. Each lookup reads them, and they seldom change. */
  #last: { stored: Uint8Array | undefined; indexes: Index[] } = { stored: undefined, indexes: [] }

  constructor(child: Datastore, catalog: Catalog) {
    this.#child = child
    this.#catalog = catalog
  }

  /** Answers the request. If there is no such index, it gives the names of those that exist. */
  async read(request: IndexRequest, given: ReadOptions): Promise<IndexRun | string[]> {
    const options = upToDate(given)
    const declared = await this.#declared(options)
    const definition = declared.find(({ name }) => name === request.name)
    if (!definition) return declared.map(({ name }) => name)
    if (request.isTotal && !definition.totals) {
      throw new InvalidArgumentError(
        `The index ${quote(definition.name)} keeps no totals. Give it totals: [] to count, or list the fields to sum there.`,
      )
    }
    const spelling = spell(definition)
    for (;;) {
      const index = this.#complete.get(spelling) ?? (await this.#find(definition, options))
      const reading = request.isTotal
        ? this.#total(index, request, options)
        : readEntries(this.#child, index, request, options)
      const { expect, expectRanges, isOneChunk, ...answer } = await reading
      const [indexes, stored] = await this.#child.getMany([DEFINITIONS_KEY, index.root], options)
      const [now, standing] = [this.#decode(indexes).find(({ id }) => id === index.id), decodeStanding(stored)]
      if (!now || !(await this.#answers(now, standing, options))) {
        this.#complete.delete(spelling)
        continue
      }
      this.#complete.set(spelling, index)
      if (request.isTotal && standing.recheck) {
        throw new UnsupportedError(
          `The totals of the index ${quote(definition.name)} have to be checked, since damaged data was overwritten or ` +
            'salvaged. Run scrub, or open the store again.',
        )
      }
      const run = { ...answer, definition, stem: stemOf(definition) }
      if (!request.writes) return run
      const read = { owner: index.id, expect: [...expect, { key: index.root, value: stored }], expectRanges }
      return { ...run, read, isOneLook: isOneChunk && !stackOf(this.#child).expires }
    }
  }

  async #total(
    index: Index,
    { name, terms, writes }: IndexRequest,
    options: ReadOptions,
  ): Promise<EntriesRead & Pick<IndexRun, 'tally' | 'covered'>> {
    const clear = equalsOf(name, index.definition, terms)
    const [group = ''] = clear ? await index.hash([clear]) : []
    const { tally, ...read } = writes
      ? await noteTotal(this.#child, index, group, options)
      : { tally: await readTotal(this.#child, index, group, options), expect: [], expectRanges: [], isOneChunk: true }
    const covered = writes?.flatMap(({ key }, at) => (isCovered(key, index.definition) ? [at] : [])) ?? []
    return { ...read, matches: [], next: undefined, tally: tally.spell(), covered }
  }

  #decode(stored: Uint8Array | undefined): Index[] {
    if (!sameValue(stored, this.#last.stored)) this.#last = { stored, indexes: decodeIndexes(stored) }
    return this.#last.indexes
  }

  /** The caller's definitions. A guest lists those of all its wrappers together, so only the ones stored here count. */
  async #declared(options: ReadOptions): Promise<readonly Definition[]> {
    const { declaredIndexes } = options
    if (!declaredIndexes) return this.#catalog.wanted
    const stored = this.#decode(await this.#child.get(DEFINITIONS_KEY, options))
    return stored.filter(({ spelling }) => declaredIndexes.includes(spelling)).map(({ definition }) => definition)
  }

  async #find(definition: Definition, options: ReadOptions): Promise<Index> {
    const { isPending, setbacks } = this.#catalog
    const index = find(this.#decode(await this.#child.get(DEFINITIONS_KEY, options)), definition)
    if (!index && !isPending && options.snapshot === undefined) {
      throw new UnsupportedError(
        `The index ${quote(definition.name)} was dropped after this process opened the store. Opening it again builds it anew.`,
      )
    }
    const standing = decodeStanding(index && (await this.#child.get(index.root, options)))
    if (index && (await this.#answers(index, standing, options))) return index

    const cause = setbacks.get(spell(definition))
    let why = 'It is not built yet. Opening the store for writing builds it, and so does scrub.'
    if (index?.isOutdated) why = 'It has an older format, and lacks entries. Opening the store for writing adds them.'
    if (cause) why = `It could not be built. ${messageOf(cause)} Then run scrub, or open the store again.`
    else if (standing.unfit) {
      why =
        `${standing.unfit.message} Correct or delete that record. Then run scrub, which lists any other such ` +
        'records, or open the store again.'
    }
    const message = `The index ${quote(definition.name)} is not complete, so it gives no answers. ${why}`
    throw new UnsupportedError(message, cause ? { cause } : {})
  }

  /**
   * Whether the index may answer lookups. A format 1 index that awaits its rebuild may, if the rebuild would add no
   * entry. Lookups skip its surplus entries.
   */
  async #answers(index: Index, standing: Standing, options: ReadOptions): Promise<boolean> {
    if (isComplete(standing) && !index.isOutdated) return true
    const isOld = index.isOutdated || standing.recheck !== undefined
    if (!isOld || standing.unfit || index.definition.totals) return false
    if (this.#lackNothing.has(index.id)) return true
    if (await lacksEntries(this.#child, index, { ...options, watcher: undefined })) return false
    if (options.snapshot === undefined) this.#lackNothing.add(index.id)
    return true
  }
}

async function lacksEntries(child: Datastore, index: Index, options: ReadOptions): Promise<boolean> {
  for await (const chunk of child.scan(boundsOfPrefix(stemOf(index.definition)), options)) {
    for (const { key, value } of chunk) {
      const paths = isCovered(key, index.definition)
        ? index.pathsOf(key, new Fields(value), child.traits.maxKeyBytes)
        : []
      if (paths instanceof Misfit) return true
      for (const entry of paths.map((path) => index.entryKey(path, key))) {
        const found = await child.get(entry, options)
        // The record may have changed since the scan came by.
        if (
          !(found && index.parse({ key: entry, value: found }).keys.includes(key)) &&
          sameValue(value, await child.get(key, options))
        )
          return true
      }
    }
  }
  return false
}
