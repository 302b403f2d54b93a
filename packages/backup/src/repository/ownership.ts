// Which store a repository belongs to. The store keeps its id in its layout record, which no backup or copy carries.

import { createHash } from 'node:crypto'
import { realpath } from 'node:fs/promises'
import { resolve, sep } from 'node:path'
import { ConflictError, CorruptError, type Datastore, InvalidArgumentError, UnsupportedError } from '#core'
import { type RepositoryMark, declarationsOf, isUnder, markRepository, quote, repositoryMarksOf, stackOf } from '#kit'
import { readRoot } from './catalog.js'
import { BACKUPS, CATALOG, CHANGES, LEASE_KEY, ROOT_KEY, type Root, VERSION, randomId } from './format.js'
import type { Shelf } from './shelf.js'

const MAX_RETIRED = 16

/** Refuses a repository that would be lost with the store, or be backed up into itself. */
export async function checkApart(repository: Datastore, store: Datastore): Promise<void> {
  const [own, others] = [backEndsOf(repository), backEndsOf(store)]
  const real = (backEnds: Datastore[]): Promise<string[]> =>
    Promise.all(foldersOf(backEnds).map((folder) => realpath(folder).catch(() => folder)))
  const data = await real(others)
  const inside = (await real(own)).find((folder) => data.some((other) => (folder + sep).startsWith(other + sep)))
  if (inside === undefined && !own.some((backEnd) => others.includes(backEnd))) return
  throw new InvalidArgumentError(
    `The backup repository${inside ? ` ${quote(inside)}` : ''} lies inside the store's own data. Give it a place of its ` +
      'own, best on another disk or machine.',
  )
}

/**
 * Checks that the repository belongs to this store, and claims it if it has no store yet. Only the store's first backup
 * to a folder creates that folder, so a disk that is not mounted does not begin a second repository.
 */
export async function claim(
  given: Shelf,
  repository: Datastore,
  store: Datastore,
  takeOver: boolean,
): Promise<RepositoryMark> {
  const options = { signal: given.signal }
  const folders = foldersOf(backEndsOf(repository))
  const place = folders[0] && createHash('sha256').update(folders.join()).digest('hex').slice(0, 16)
  const isKnown = place !== undefined && (await repositoryMarksOf(store, options)).some((mark) => mark.place === place)
  const shelf = given.with({ creates: !isKnown })
  const root = await rootOf(shelf)
  // Read the marks after the root: another process may have written both just now.
  const marks = await repositoryMarksOf(store, options)
  const own = marks.find(({ id }) => id === root?.store)
  if (own) {
    if (own.place !== place) await markRepository(store, { ...own, place }, options).catch(() => {})
    return { ...own, place }
  }
  if (root && !takeOver) throw refusal(root, marks)
  if (root && !(await store.queryKeys({ limit: 1, ordered: false }, { ...options, withBlobs: true }).toArray())[0]) {
    throw new InvalidArgumentError('The store has no keys, so it cannot take over these backups. Restore it first.')
  }

  const mark = { id: randomId(), place }
  await markRepository(store, mark, options)
  if (!(await repositoryMarksOf(store, options)).some(({ id }) => id === mark.id)) {
    throw new UnsupportedError(
      "The store cannot keep the id by which a repository knows it: it is read-only, or its data is another program's. " +
        'Back it up to a file.',
    )
  }
  const retired = root ? [...root.retired, root.store].slice(-MAX_RETIRED) : []
  try {
    await shelf.put(ROOT_KEY, { version: VERSION, store: mark.id, retired } satisfies Root, { isNew: !root })
    return mark
  } catch (error) {
    if (error instanceof ConflictError) return claim(given, repository, store, false)
    throw error
  }
}

/** Throws if another store has taken the repository over. */
export async function checkStillOurs(shelf: Shelf, mark: RepositoryMark): Promise<void> {
  const root = await readRoot(shelf)
  if (root?.store !== mark.id) throw refusal(root, [mark])
}

/** `undefined` for an empty store. A root that is lost or damaged names no store. */
async function rootOf(shelf: Shelf): Promise<Root | undefined> {
  const lost = { version: VERSION, store: '', retired: [] }
  const root = await readRoot(shelf).catch((error: unknown) =>
    error instanceof CorruptError ? lost : Promise.reject(error),
  )
  if (root) return root
  const [key] = await shelf.keys('', undefined, 1)
  if (key === undefined) return undefined
  if (key === ROOT_KEY || key === LEASE_KEY || [CATALOG, BACKUPS, CHANGES].some((prefix) => isUnder(key, prefix))) {
    return (await readRoot(shelf)) ?? lost
  }
  throw new InvalidArgumentError(
    `The store that was given as a backup repository holds other data, such as ${quote(key)}. Nothing was changed. Give an empty one.`,
  )
}

function refusal(root: Root | undefined, marks: readonly RepositoryMark[]): InvalidArgumentError {
  const why = !root?.store
    ? `The repository's ${quote(ROOT_KEY)} is missing or damaged, so it does not know its store.`
    : marks.some(({ id }) => root.retired.includes(id))
      ? 'Another store has taken this backup repository over.'
      : 'The backup repository belongs to another store.'
  return new InvalidArgumentError(
    `${why} Nothing was changed. If this store is the one to continue its backups, as after a restore, pass takeOver: true ` +
      '(--take-over). Otherwise give it a repository of its own.',
  )
}

function backEndsOf(store: Datastore): Datastore[] {
  return stackOf(store).layers.flatMap(({ isBackEnd, remote, route }) => {
    if (!isBackEnd || remote) return []
    try {
      const local = declarationsOf(route.store).remote?.local()
      return local ? backEndsOf(local) : [route.store]
    } catch {
      // A guest that cannot build its holder's stack.
      return []
    }
  })
}

function foldersOf(backEnds: readonly Datastore[]): string[] {
  return backEnds.flatMap((backEnd) => declarationsOf(backEnd).slices?.place ?? []).map((folder) => resolve(folder))
}
