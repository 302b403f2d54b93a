import {
  type CallOptions,
  type Datastore,
  DatastoreError,
  InvalidArgumentError,
  InvalidKeyError,
  type OpenOptions,
  type Operation,
  UnsupportedError,
  type WrappingDatastore,
  exclusive,
} from '#core'
import {
  checkSelection,
  checkStore,
  checkType,
  entryOf,
  lifecycleOf,
  normalizePrefix,
  preflight,
  putOf,
  quote,
  renewLayout,
  stackOf,
} from '#kit'
import { checkChain, withChain } from './chain.js'
import { type Contents, readContents } from './contents.js'
import { checkKeys } from './encryption.js'
import { Heads, asRestored, checkNoCommits } from './heads.js'
import type { Item } from './items.js'
import { type Keeper, type Position, fits, keepersOf } from './keepers.js'
import { Marker, markerKeysOf } from './marker.js'
import { type BackupSummary, type ProgressOptions, checkProgressOptions } from './progress.js'
import { putBack } from './put-back.js'
import { isCurrent, shownRoutesOf } from './reached.js'
import type { BackupSource } from './source.js'
import type { VerifyOptions } from './verify.js'

const EVEN_TO_A_REPLICA = { replicates: true }

/** Options of `restore`. */
export interface RestoreOptions extends VerifyOptions {
  /** Delete all that the target holds. Without it, a target that is not empty is `InvalidArgumentError`. */
  replace?: boolean | undefined
  /**
   * Put back only the keys beneath it, by ordinary writes, while the app runs. That is not atomic, and finishes when it
   * is run again. It needs `replace` only to overwrite or delete keys.
   */
  prefix?: string | undefined
  /** With `prefix`: count what would change, and change nothing. */
  dryRun?: boolean | undefined
  /** Where the target cannot expire a key that has a deadline, keep it for ever. Without it: `UnsupportedError`. */
  ignoreDeadlines?: boolean | undefined
  /**
   * Start a journal afresh on the data of a replica, or of a journal whose records do not fit it. Without it, the journal
   * gets a replica's watermark as its head, and a backup whose head it cannot get is `UnsupportedError`.
   */
  ignoreHead?: boolean | undefined
}

/**
 * Makes the store hold what the backup holds, and nothing else. The whole backup is verified first, and so is that the
 * store can take every key and value; until then the store is untouched.
 *
 * Without a `prefix`, other traffic waits while it writes. If it fails or is killed then, the store is refused with
 * `CorruptError` until a restore is run again, which then needs no `replace`.
 *
 * @param source - A full backup, or a chain: a full one and then the incremental ones, oldest first.
 */
export async function restore(
  source: BackupSource | readonly BackupSource[],
  store: Datastore,
  options: RestoreOptions = {},
): Promise<BackupSummary> {
  const links = checkChain('The source', source)
  const { identities, prefix, ...rest } = checkRestore(store, options)
  return withChain(links, { signal: options.signal, twice: prefix === undefined, identities }, async (chain) => {
    if (prefix === undefined) return (await prepareRestore(chain, store, rest, asRestored))()
    return putBack(chain, store, { ...rest, prefix })
  })
}

/** Gives the options with `identities` and `prefix` in their normal forms. */
export function checkRestore(store: Datastore, options: RestoreOptions): RestoreOptions {
  checkStore('The store', store)
  checkProgressOptions(options)
  checkSelection('restore', options, ['replace', 'prefix', 'ignoreDeadlines', 'ignoreHead', 'identities'])
  for (const name of ['replace', 'dryRun', 'ignoreDeadlines', 'ignoreHead'] as const)
    checkType(name, options[name], 'boolean')
  checkType('prefix', options.prefix, 'string')
  const identities = checkKeys('identities', options.identities)
  if (options.prefix !== undefined) return { ...options, identities, prefix: normalizePrefix(options.prefix) }

  if (options.dryRun)
    throw new UnsupportedError('A restore has a dry run only with a prefix. Verify the backup instead.')
  const remote = stackOf(store).layers.find(({ remote }) => remote)?.route
  if (!remote) return { ...options, identities }
  throw new UnsupportedError(
    `A restore cannot go through ${remote.path}. Run it in the process that holds the store, on the stack that ` +
      'is shared, or give a prefix.',
  )
}

/** Runs once the backup is written, while the store is still locked and marked. */
type Sequel = (keepers: readonly Keeper[], options: CallOptions) => Promise<void>

/** Reads all the contents, and throws if they are bad or the store would refuse any. The result reads them again, and writes. */
export async function prepareRestore(
  contents: Contents,
  store: Datastore,
  options: Omit<RestoreOptions, 'identities'>,
  asWritten = (entry: Item): Item => entry,
): Promise<(sequel?: Sequel) => Promise<BackupSummary>> {
  const { replace = false, ignoreDeadlines = false, ignoreHead = false, onProgress, ...callOptions } = options
  const reserved = markerKeysOf(store)
  const putsOf = (entries: readonly Item[]): Operation[] =>
    toPuts(store, entries.map(asWritten), reserved, ignoreDeadlines)
  const heads = new Heads(ignoreHead ? [] : writableKeepersOf(store))
  await verify(contents, store, putsOf, heads, options)

  const apply = async (held: CallOptions, sequel?: Sequel): Promise<BackupSummary> => {
    const locked = { ...held, forRestore: undefined, replays: true }
    const marker = new Marker(store)
    return marker.lifted(async () => {
      const resumed = await marker.isSet(locked)
      if (!replace && !resumed)
        await checkEmpty(store, held).then(() => checkNoCommits(writableKeepersOf(store), locked))
      if (shownRoutesOf(store).some(({ readOnly }) => readOnly)) {
        for await (const deletes of deletesOfAll(store, locked)) preflight(store, deletes, EVEN_TO_A_REPLICA)
      }

      const keepers = writableKeepersOf(store).filter(({ route }) => isCurrent(route))
      const renew = await renewLayout(store, locked)
      await marker.set(locked)
      await renew()
      // A keeper's writes pass through those beneath it, which must not record them.
      for (const { records } of keepers.toReversed()) await records.beginRestore(locked)
      for await (const deletes of deletesOfAll(store, locked)) await store.batch(deletes, locked)
      const summary = await readContents(contents, 'restore', { ...locked, onProgress }, async (entries, saved) => {
        if (!saved) return store.batch(putsOf(entries), locked)
        for (const { records } of heirsOf(saved, keepers)) await records.write(entries, locked)
      })
      for (const { records } of keepers) await records.finishRestore(locked)
      await heads.restore(keepers, locked)
      await sequel?.(keepers, locked)
      await store.sync(locked)
      await marker.remove(locked)
      return summary
    })
  }
  return async (sequel) => {
    const opening: OpenOptions = { ...callOptions, forRestore: replace }
    // The lock opens any other store.
    if (!lifecycleOf(store)) await store.open(opening)
    return exclusive(store, (held) => apply(held, sequel), opening)
  }
}

async function verify(
  contents: Contents,
  store: Datastore,
  putsOf: (entries: readonly Item[]) => Operation[],
  heads: Heads,
  options: ProgressOptions,
): Promise<void> {
  preflight(store, [], {})
  const keepers = writableKeepersOf(store)
  await readContents(contents, 'verify', options, (entries, saved) => {
    heads.note(entries, saved)
    if (!saved) return checkFits(contents.name, store, () => putsOf(entries))
    for (const { route } of heirsOf(saved, keepers)) {
      for (const child of (route.store as WrappingDatastore).children) {
        checkFits(contents.name, child, () => entries.map(toPut))
      }
    }
  })
  heads.check(contents.name)
}

/** Throws what the store would refuse these operations with. */
export function checkFits(name: string, store: Datastore, operations: () => Operation[]): void {
  try {
    preflight(store, operations(), EVEN_TO_A_REPLICA)
  } catch (error) {
    if (error instanceof DatastoreError)
      error.message = `${name} does not fit the target, which is untouched. ${error.message}`
    throw error
  }
}

/** Each once, though a stack may reach one in several ways. */
export function writableKeepersOf(store: Datastore): Keeper[] {
  return keepersOf(store)
    .filter(({ route }) => !route.readOnly)
    .filter(({ route }, index, all) => all.findIndex((other) => other.route.store === route.store) === index)
}

/** The keepers that take the records which were saved in this position: several, if they are a mirror's sides. */
function heirsOf(saved: Position, keepers: readonly Keeper[]): Keeper[] {
  return keepers.filter(({ position }) => fits(saved, position))
}

/** The puts of the entries that have yet to expire, each with its deadline. */
function toPuts(
  store: Datastore,
  entries: readonly Item[],
  reserved: ReadonlySet<string>,
  ignoreDeadlines: boolean,
): Operation[] {
  const now = Date.now()
  return entries.flatMap(({ key, value, deadline = Infinity }) => {
    if (reserved.has(key))
      throw new InvalidKeyError(`${quote(key)} is where the target keeps the marker of a restore.`, { key })
    return deadline <= now ? [] : putOf(store, entryOf(key, value, deadline), ignoreDeadlines)
  })
}

function toPut({ key, value }: Item): Operation {
  return { type: 'put', key, value }
}

async function checkEmpty(store: Datastore, options: CallOptions): Promise<void> {
  for await (const [first] of deletesOfAll(store, options)) {
    if (!first) continue
    throw new InvalidArgumentError(
      `The target is not empty: it holds ${quote(first.key)}. Nothing was changed. ` +
        'To delete all that it holds, pass replace: true (--replace).',
    )
  }
}

async function* deletesOfAll(store: Datastore, options: CallOptions): AsyncGenerator<Operation[]> {
  // A hand-written back end cannot hide its marker.
  const markers = markerKeysOf(store)
  for await (const chunk of store.scan({ keysOnly: true, ordered: false }, { ...options, withBlobs: true })) {
    yield chunk.flatMap(({ key }) => (markers.has(key) ? [] : [{ type: 'delete', key }]))
  }
}
