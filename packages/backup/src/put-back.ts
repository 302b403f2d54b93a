// A restore of the keys beneath one prefix. It takes no lock and sets no marker, since all its writes are ordinary ones.

import {
  CorruptError,
  type Datastore,
  type Entry,
  ExpiringDatastore,
  IOError,
  InvalidArgumentError,
  LayoutError,
  type Operation,
} from '#core'
import {
  BLOBS_PREFIX,
  RECORDS_PREFIX,
  boundsOfPrefix,
  entryOf,
  getEntries,
  isUnder,
  keysOf,
  preflight,
  putOf,
  quote,
  refuseMissing,
  sameValue,
} from '#kit'
import { type Contents, readContents } from './contents.js'
import { type BackupSummary, type ProgressOptions, tellProgress } from './progress.js'
import { Spill } from './spill.js'

/** What became of a key. One without a value was deleted. */
export interface Write {
  key: string
  value: Uint8Array | undefined
  expiresAt?: number | undefined
}

interface PutBackOptions extends ProgressOptions {
  /** Normalized. */
  prefix: string
  replace?: boolean | undefined
  dryRun?: boolean | undefined
  ignoreDeadlines?: boolean | undefined
}

type Counts = Record<'added' | 'changed' | 'deleted' | 'unchanged', number>

/** A key whose deadline has passed is deleted, since an older value of it may be there. */
export function operationOf(
  store: Datastore,
  { key, value, expiresAt = Infinity }: Write,
  ignoreDeadlines = false,
): Operation {
  if (!value || expiresAt <= Date.now()) return { type: 'delete', key }
  return putOf(store, entryOf(key, value, expiresAt), ignoreDeadlines)
}

/**
 * Makes the keys beneath the prefix what they are in the backup. All that is to be there is first gathered in a
 * temporary store, so nothing is written unless the whole backup could be read.
 *
 * @param later - Writes to lay over the backup.
 */
export async function putBack(
  contents: Contents,
  store: Datastore,
  options: PutBackOptions,
  later: AsyncIterable<readonly Write[]> | readonly never[] = [],
): Promise<BackupSummary> {
  const { prefix, signal } = options
  if (prefix.includes(`${BLOBS_PREFIX}/`)) {
    throw new InvalidArgumentError(
      `The prefix ${quote(prefix)} holds only a part of each blob. Give ${BLOBS_PREFIX} for all blobs, or ` +
        'restore into another store and copy the blobs that you need.',
    )
  }
  const spill = new Spill()
  const wanted = new ExpiringDatastore(spill.store)
  const add = async (writes: readonly Write[]): Promise<void> => {
    const operations = writes.filter(({ key }) => isMeant(key, prefix)).map((write) => operationOf(wanted, write))
    if (operations[0]) await wanted.batch(operations, { signal, replays: true })
  }
  try {
    const { bytes } = await readContents(contents, 'verify', options, async (entries, keeper) => {
      if (!keeper) await add(entries.map(({ key, value, deadline }) => ({ key, value, expiresAt: deadline })))
    })
    for await (const writes of later) await add(writes)
    return await new Difference(wanted, store, options, bytes).settle()
  } finally {
    await wanted.close().finally(() => spill.remove())
  }
}

/** The records of wrappers describe one copy of the data, and are never put back. */
function isMeant(key: string, prefix: string): boolean {
  return isUnder(key, prefix) && !isUnder(key, RECORDS_PREFIX)
}

/** What the store has beneath the prefix, against what is wanted there. */
class Difference {
  readonly #wanted: Datastore
  readonly #store: Datastore
  readonly #options: PutBackOptions
  readonly #bytes: number

  /** @param bytes - The size of the backup. */
  constructor(wanted: Datastore, store: Datastore, options: PutBackOptions, bytes: number) {
    this.#wanted = wanted
    this.#store = store
    this.#options = options
    this.#bytes = bytes
  }

  /** Counts what differs, and has the store refuse what it cannot hold. Only then does it write. */
  async settle(): Promise<BackupSummary> {
    const { prefix, replace, dryRun, signal } = this.#options
    const counts = { added: 0, changed: 0, deleted: 0, unchanged: 0 }
    for await (const puts of this.#puts(counts)) preflight(this.#store, puts, { allowsRecords: true })
    for await (const deletes of this.#deletes()) counts.deleted += deletes.length
    // A guest's preflight does not reach its holder's back ends.
    await refuseMissing(this.#store, () => true, { signal })
    const { added, changed, deleted, unchanged } = counts
    const summary = { entries: added + changed, deleted, unchanged, bytes: this.#bytes }
    if (dryRun) return summary
    if (changed + deleted > 0 && !replace) {
      throw new InvalidArgumentError(
        `The restore would overwrite ${changed} and delete ${deleted} of the keys beneath ${quote(prefix || '/')}. ` +
          'Nothing was changed. To do that, pass replace: true (--replace).',
      )
    }

    // Deletes come last, so that a blob's pieces stay for as long as its head names them.
    await this.#write(this.#puts())
    // The gc of blobs may have swept some pieces before their head arrived.
    await this.#write(this.#puts(undefined, ({ key }) => key.includes(`${BLOBS_PREFIX}/`)))
    if (replace) await this.#write(this.#deletes())
    await this.#store.sync({ signal })
    return summary
  }

  /**
   * A wrapper's own rule, such as a unique index, must not refuse a restore. But a write that `replays` also passes a
   * back end whose recorded wrappers are missing, so each batch is first tried as the app would make it.
   */
  async #write(batches: AsyncIterable<Operation[]>): Promise<void> {
    const options = { signal: this.#options.signal, allowsRecords: true }
    for await (const operations of batches) {
      if (!operations[0]) continue
      await this.#store.batch(operations, options).catch((error: unknown) => {
        if (error instanceof LayoutError || error instanceof IOError) throw error
        return this.#store.batch(operations, { ...options, replays: true })
      })
    }
  }

  /** The puts of the keys that the store lacks, or has otherwise. */
  async *#puts(counts?: Counts, isWanted = (_: Entry): boolean => true): AsyncGenerator<Operation[]> {
    const { ignoreDeadlines, signal } = this.#options
    let entries = 0
    for await (const all of this.#wanted.scan({}, { signal })) {
      const chunk = all.filter(isWanted)
      if (!chunk[0]) continue
      const found = await this.#find(keysOf(chunk))
      yield chunk.flatMap((entry, at) => {
        const [put, now] = [putOf(this.#store, entry, ignoreDeadlines), found[at]]
        const deadline = (put.type === 'put' && put.expiresAt) || Infinity
        const isSame =
          now !== 'damaged' && sameValue(now?.value, entry.value) && (now?.expiresAt ?? Infinity) === deadline
        if (counts) counts[isSame ? 'unchanged' : now ? 'changed' : 'added']++
        return isSame ? [] : put
      })
      if (!counts)
        tellProgress(this.#options, { phase: 'restore', entries: (entries += chunk.length), bytes: this.#bytes })
    }
  }

  /** A damaged value differs from the backup's, and must not keep that from being put back. */
  async #find(keys: string[]): Promise<(Entry | 'damaged' | undefined)[]> {
    try {
      return await getEntries(this.#store, keys, { signal: this.#options.signal, uncached: true })
    } catch (error) {
      if (!(error instanceof CorruptError)) throw error
      return keys.length === 1 ? ['damaged'] : (await Promise.all(keys.map((key) => this.#find([key])))).flat()
    }
  }

  async *#deletes(): AsyncGenerator<Operation[]> {
    const { prefix, signal } = this.#options
    const range = { ...boundsOfPrefix(prefix), keysOnly: true, ordered: false }
    for await (const chunk of this.#store.scan(range, { signal, withBlobs: true })) {
      const deletes: Operation[] = []
      for (const { key } of chunk) {
        if (isMeant(key, prefix) && !(await this.#wanted.has(key, { signal }))) deletes.push({ type: 'delete', key })
      }
      yield deletes
    }
  }
}
