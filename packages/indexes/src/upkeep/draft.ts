import { type BatchOptions, CorruptError, type Datastore, type Expectation, type Operation, json } from '#core'
import { BLOBS_PREFIX, type Bounds, RECORDS_PREFIX, allFinished, around, getEntries, sameValue, upToDate } from '#kit'
import { isCovered } from '../definitions.js'
import { Fields, Misfit } from '../fields.js'
import { type Index, type Standing, encodeEntry } from '../format.js'
import { firstKeys } from '../jobs/steps.js'
import type { Tally } from '../totals/tally.js'
import type { Writer } from './writer.js'

/** What a batch changes in one entry of a unique index. */
interface Claim {
  index: Index
  entry: string
  path: string
  /** The records that it is to name, with their deadlines. */
  added: Map<string, number>
  removed: string[]
  /** The first added record that did not have these values before. */
  newcomer: string | undefined
}

/** Records that have the same values in a unique index. */
export interface Clash {
  index: Index
  keys: string[]
  newcomer: string | undefined
  /** There are more of them than one entry can list (`MAX_OWNERS`). */
  overflows: boolean
}

/** An entry is rewritten whole, so this keeps a restore of many duplicates from taking quadratic time. */
const MAX_OWNERS = 1000

/** One try at a batch: what it read, which must still hold when it is written, and what it writes. */
export class Draft {
  operations: Operation[] = []
  /** It found a fault or a duplicate. That is reported only if its reads are confirmed, even with nothing to write. */
  hasFindings = false
  /** The size of what it read. */
  bytes = 0
  /** The keys that could not be read. */
  readonly damage = new Map<string, CorruptError>()
  readonly expires: boolean
  /** Where this process adds to totals. */
  readonly slot: number
  readonly #hashed: readonly Index[]
  /** By an index's id and a record's key: its paths in a hashed index. */
  readonly #hashes = new Map<string, string[]>()
  readonly #child: Datastore
  readonly #options: BatchOptions
  readonly #seen: Map<string, Uint8Array | undefined>
  readonly #claims = new Map<string, Claim>()
  #last: { key: string; fields: Fields } | undefined

  constructor(
    { child, catalog, expires, isGuarded, slot }: Writer,
    options: BatchOptions,
    readSet: Map<string, Uint8Array | undefined>,
  ) {
    this.#seen = readSet
    this.#child = child
    this.expires = expires
    this.slot = slot
    this.#hashed = catalog.indexes.filter(({ secret }) => secret)
    this.#options = isGuarded ? upToDate(options) : options
  }

  /** Reads the keys that it has not read yet. */
  async load(all: Iterable<string>): Promise<void> {
    const keys: string[] = []
    for (const key of all) if (!this.#seen.has(key) && !this.damage.has(key)) keys.push(key)
    if (keys.length === 0) return
    let values: (Uint8Array | undefined)[]
    try {
      values = await this.#child.getMany(keys, this.#options)
    } catch (error) {
      if (!(error instanceof CorruptError)) throw error
      if (keys.length === 1) return void this.damage.set(keys[0] as string, error)
      await this.load(keys.slice(0, keys.length >> 1))
      return this.load(keys.slice(keys.length >> 1))
    }
    keys.forEach((key, at) => this.#note(key, values[at]))
    if (this.#hashed.length > 0) await this.#hash(keys)
  }

  /**
   * Loads and returns the first keys within the bounds, skipping blobs and wrappers' records. Empty only at the end.
   */
  async loadFirst(bounds: Bounds, limit: number): Promise<string[]> {
    const keys: string[] = []
    for (const part of around(bounds, [BLOBS_PREFIX, RECORDS_PREFIX])) {
      try {
        for await (const chunk of this.#child.scan({ ...part, limit }, this.#options)) {
          for (const { key, value } of chunk) {
            keys.push(key)
            this.#note(key, value)
          }
        }
      } catch (error) {
        if (!(error instanceof CorruptError)) throw error
        if (keys.length > 0) break
        // A listing of keys gets past a damaged value, and `load` finds out whose it is.
        const listed = await firstKeys(this.#child, part, limit, this.#options)
        await this.load(listed)
        if (listed.length > 0) return listed
      }
      if (keys.length > 0) break
    }
    await this.#hash(keys)
    return keys
  }

  read(key: string): Uint8Array | undefined {
    return this.#seen.get(key)
  }

  /** Where a record that was loaded should have entries. */
  pathsOf(index: Index, key: string): string[] | Misfit {
    return (index.secret && this.#hashes.get(index.id + key)) || this.#clearPathsOf(index, key)
  }

  /** What such a record adds to the totals, if it has entries. */
  tallyOf({ definition }: Index, key: string): Tally {
    return this.#fieldsOf(key).tallyIn(definition)
  }

  /** Whether an entry for this record is right, or may be, since the record cannot be read. */
  mayHave(index: Index, path: string, key: string): boolean {
    const paths = this.pathsOf(index, key)
    return this.damage.has(key) || (Array.isArray(paths) && paths.includes(path))
  }

  /** The records that an entry which was loaded names. */
  namedBy(index: Index, key: string): string[] {
    const value = this.#seen.get(key)
    return value ? index.parse({ key, value }).keys : []
  }

  /** When the key expires, or `undefined` if it has gone. It is read anew. */
  async deadlineOf(key: string): Promise<number | undefined> {
    if (!this.expires || this.damage.has(key)) return Infinity
    const [entry] = await getEntries(this.#child, [key], this.#options)
    return entry && (entry.expiresAt ?? Infinity)
  }

  add(index: Index, path: string, key: string, expiresAt: number, isNew = false): void {
    if (!index.isClaim(path))
      return this.put(index.entryKey(path, key), encodeEntry(undefined, this.expires), expiresAt)
    const claim = this.#claimOn(index, path)
    claim.added.set(key, expiresAt)
    if (isNew) claim.newcomer ??= key
  }

  remove(index: Index, path: string, key: string): void {
    if (index.isClaim(path)) this.#claimOn(index, path).removed.push(key)
    else this.operations.push({ type: 'delete', key: index.entryKey(path, key) })
  }

  setStanding({ root }: Index, standing: Standing): void {
    this.put(root, json.encode(standing), Infinity)
  }

  /**
   * Writes the unique entries changed so far, and returns the duplicates. A record that a stored entry lists is kept
   * there only if it still has those values.
   */
  async settle(): Promise<Clash[]> {
    if (this.#claims.size === 0) return []
    await this.load(this.#claims.keys())
    const claims = [...this.#claims.values()].map((claim) => {
      const named = this.namedBy(claim.index, claim.entry)
      return { claim, named, others: named.filter((key) => !claim.added.has(key) && !claim.removed.includes(key)) }
    })
    this.#claims.clear()
    const strangers: string[] = []
    for (const { others } of claims) if (others.length > 0) strangers.push(...others)
    if (strangers.length > 0) await this.load(strangers)
    const clashes: Clash[] = []
    for (const { claim, named, others } of claims) {
      const { index, entry, path, added, newcomer } = claim
      for (const key of others) {
        const deadline = this.mayHave(index, path, key) ? await this.deadlineOf(key) : undefined
        if (deadline !== undefined) added.set(key, deadline)
      }
      const keys = [...added.keys()]
      const overflows = keys.length > MAX_OWNERS
      if (keys.length > 1) clashes.push({ index, keys, newcomer, overflows })
      if (overflows) keys.length = MAX_OWNERS
      if (keys.length === 0) this.operations.push({ type: 'delete', key: entry })
      else if (this.expires || keys.length !== named.length || keys.some((key) => !named.includes(key))) {
        const latest = keys.reduce((most, key) => Math.max(most, added.get(key) as number), 0)
        this.put(entry, encodeEntry(keys, this.expires), latest)
      }
    }
    return clashes
  }

  expectations(): Expectation[] {
    return Array.from(this.#seen, ([key, value]) => ({ key, value }))
  }

  /** The first key that has changed since it was read, for a draft that is not written. */
  async firstChanged(): Promise<string | undefined> {
    const read = this.expectations()
    const values = await allFinished(read.map(({ key }) => this.#child.get(key, this.#options)))
    return read.find(({ value }, at) => !sameValue(value, values[at]))?.key
  }

  put(key: string, value: Uint8Array, expiresAt: number): void {
    this.operations.push(this.expires ? { type: 'put', key, value, expiresAt } : { type: 'put', key, value })
  }

  #note(key: string, value: Uint8Array | undefined): void {
    this.#seen.set(key, value)
    this.bytes += key.length + (value?.length ?? 0)
  }

  /** Hashing is asynchronous in a browser, so it is done as records are loaded. That keeps `pathsOf` synchronous. */
  async #hash(keys: readonly string[]): Promise<void> {
    for (const index of this.#hashed) {
      for (const key of keys) {
        const paths = this.#clearPathsOf(index, key)
        if (!(paths instanceof Misfit) && paths[0]) this.#hashes.set(index.id + key, await index.hash(paths))
      }
    }
  }

  #clearPathsOf(index: Index, key: string): string[] | Misfit {
    if (!this.#seen.get(key) || !isCovered(key, index.definition)) return []
    return index.pathsOf(key, this.#fieldsOf(key), this.#child.traits.maxKeyBytes)
  }

  #fieldsOf(key: string): Fields {
    if (this.#last?.key !== key) this.#last = { key, fields: new Fields(this.#seen.get(key) as Uint8Array) }
    return this.#last.fields
  }

  #claimOn(index: Index, path: string): Claim {
    const entry = index.entryKey(path, '')
    let claim = this.#claims.get(entry)
    if (!claim)
      this.#claims.set(entry, (claim = { index, entry, path, added: new Map(), removed: [], newcomer: undefined }))
    return claim
  }
}
