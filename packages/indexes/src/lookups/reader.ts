import { CorruptError, type Datastore, type ReadOptions, UnsupportedError, compareKeys } from '#core'
import { intersect, messageOf, quote, successor, upToDate } from '#kit'
import { type Catalog, find } from '../catalog.js'
import { type Definition, spell } from '../definitions.js'
import { DEFINITIONS_KEY, type Index, decodeIndexes, decodeStanding, isComplete } from '../format.js'
import type { IndexRequest, IndexRun, Position } from './run.js'

/** Reads one wrapper's entries, and only from an index that is complete before and after. */
export class Reader {
  readonly #child: Datastore
  readonly #catalog: Catalog
  /** By their spellings, those that were complete when last looked at. */
  readonly #complete = new Map<string, Index>()

  constructor(child: Datastore, catalog: Catalog) {
    this.#child = child
    this.#catalog = catalog
  }

  /** Without such an index, the names of those that there are. */
  async read(request: IndexRequest, given: ReadOptions): Promise<IndexRun | string[]> {
    const options = upToDate(given)
    const declared = await this.#declared(options)
    const definition = declared.find(({ name }) => name === request.name)
    if (!definition) return declared.map(({ name }) => name)
    const spelling = spell(definition)
    for (;;) {
      const index = this.#complete.get(spelling) ?? (await this.#find(definition, options))
      const run = await this.#scan(index, request, options)
      const [indexes, standing] = await this.#child.getMany([DEFINITIONS_KEY, index.root], options)
      if (isComplete(decodeStanding(standing)) && decodeIndexes(indexes).some(({ id }) => id === index.id)) {
        this.#complete.set(spelling, index)
        return run
      }
      this.#complete.delete(spelling)
    }
  }

  /** A guest declares the indexes of all its wrappers together, so this one's are those that it has stored. */
  async #declared(options: ReadOptions): Promise<readonly Definition[]> {
    const { declaredIndexes } = options
    if (!declaredIndexes) return this.#catalog.wanted
    const stored = decodeIndexes(await this.#child.get(DEFINITIONS_KEY, options))
    return stored.filter(({ spelling }) => declaredIndexes.includes(spelling)).map(({ definition }) => definition)
  }

  async #find(definition: Definition, options: ReadOptions): Promise<Index> {
    const { isPending, setbacks } = this.#catalog
    const index = find(decodeIndexes(await this.#child.get(DEFINITIONS_KEY, options)), definition)
    if (!index && !isPending && options.snapshot === undefined) {
      throw new UnsupportedError(
        `The index ${quote(definition.name)} was dropped after this process opened the store. Opening it again builds it anew.`,
      )
    }
    const standing = decodeStanding(index && (await this.#child.get(index.root, options)))
    if (index && isComplete(standing)) return index

    const cause = setbacks.get(spell(definition))
    let why = 'It is not built yet. Opening the store for writing builds it, and so does scrub.'
    if (cause) why = `It could not be built. ${messageOf(cause)} Then run scrub, or open the store again.`
    else if (standing.unfit) {
      why = `${standing.unfit.message} Put that right, then run scrub, which lists any others, or open the store again.`
    }
    const message = `The index ${quote(definition.name)} is not complete, so it gives no answers. ${why}`
    throw new UnsupportedError(message, cause ? { cause } : {})
  }

  async #scan(index: Index, request: IndexRequest, options: ReadOptions): Promise<IndexRun> {
    const { root, definition } = index
    const { reverse, after } = request
    // The entry at the position may name more records.
    const limit = request.limit + (after ? 1 : 0)
    let bounds = intersect({ gte: root + request.gte, lt: root + request.lt }, {})
    if (after) bounds = intersect(bounds, reverse ? { lt: successor(root + after[0]) } : { gte: root + after[0] })
    const order = (a: string, b: string): number => (reverse ? compareKeys(b, a) : compareKeys(a, b))

    const matches: IndexRun['matches'] = []
    let last: Position | undefined
    let count = 0
    for await (const chunk of this.#child.scan({ ...bounds, reverse, limit, keysOnly: !definition.unique }, options)) {
      count += chunk.length
      for (const entry of chunk) {
        const at = entry.key.slice(root.length)
        const { path, keys } = index.parse(entry)
        if (keys.length === 0) {
          throw new CorruptError(`An entry of the index ${quote(definition.name)} is damaged. Run scrub to repair it.`)
        }
        for (const key of keys.sort(order)) {
          last = [at, definition.unique ? key : '']
          if (at !== after?.[0] || order(last[1], after[1]) > 0) matches.push({ key, path, position: last })
        }
      }
    }
    return { definition, matches, next: count < limit ? undefined : last }
  }
}
