import { readdir } from 'node:fs/promises'
import { join } from 'node:path'
import { InvalidArgumentError } from '#core'
import { hasCode, isStray, unlessGone } from '#disk'
import { quote } from '#kit'
import { FileWindow } from '../format/file-window.js'

export const CURRENT = 'CURRENT'
export const ENGINE_LOCK = 'LOCK'

/** Our files beside LevelDB's. Other LevelDB programs pass over them, and none holds data. */
export const OWN = {
  lock: 'cairnstore.lock',
  state: 'cairnstore.state',
  manifestCopy: 'cairnstore.manifest',
  unmerged: 'cairnstore.unmerged',
  temporary: 'cairnstore.tmp',
  aside: 'cairnstore.damaged',
} as const

/** Every name that LevelDB takes for one of its numbered files. */
const NUMBERED = /^(?:(\d+)\.(log|ldb|sst|dbtmp)|MANIFEST-(\d+))$/

/** The files in a store's folder. Numbers are in rising order. */
export interface Listing {
  folder: string
  names: Set<string>
  /** File names by number. */
  tables: Map<number, string>
  logs: number[]
  manifests: number[]
  /** The greatest number in any name. */
  highest: number
  /** Files that LevelDB did not name, but would take for its own and delete. */
  lookalikes: string[]
}

const padded = (number: number): string => String(number).padStart(6, '0')

export const logName = (number: number): string => `${padded(number)}.log`
export const manifestName = (number: number): string => `MANIFEST-${padded(number)}`

export function tableName(listing: Listing, number: number): string {
  return listing.tables.get(number) ?? `${padded(number)}.ldb`
}

export async function list(folder: string): Promise<Listing> {
  const names = (await unlessGone(readdir(folder))) ?? []
  const listing: Listing = {
    folder,
    names: new Set(names),
    tables: new Map(),
    logs: [],
    manifests: [],
    highest: 0,
    lookalikes: [],
  }
  for (const name of names) {
    const [, stem, kind, suffix] = NUMBERED.exec(name) ?? []
    const digits = stem ?? suffix
    if (digits === undefined) continue
    const number = Number(digits)
    if (digits !== padded(number)) {
      listing.lookalikes.push(name)
      continue
    }
    listing.highest = Math.max(listing.highest, number)
    if (kind === undefined) listing.manifests.push(number)
    else if (kind === 'log') listing.logs.push(number)
    else if (kind !== 'dbtmp') listing.tables.set(number, name)
  }
  for (const numbers of [listing.logs, listing.manifests]) numbers.sort((a, b) => a - b)
  return listing
}

/** The number of the manifest that CURRENT names, if it names one. */
export async function readCurrent(folder: string): Promise<number | undefined> {
  const head = FileWindow.with(join(folder, CURRENT), async (file) =>
    (await file.read(0, Math.min(file.size, 64))).toString(),
  )
  const digits = /^MANIFEST-(\d+)\n$/.exec((await unlessGone(head)) ?? '')?.[1]
  return digits === padded(Number(digits)) ? Number(digits) : undefined
}

/** Whether no store was ever made here. A crash while one was being made leaves only its first manifest. */
export function holdsNoStore({ names, tables, logs, manifests }: Listing): boolean {
  return !names.has(CURRENT) && tables.size === 0 && logs.length === 0 && manifests.every((number) => number === 1)
}

/** Throws unless the folder holds a store, be it damaged, or may become one. It changes nothing. */
export async function checkFolder(path: string, createIfMissing: boolean): Promise<void> {
  const listing = await list(path).catch((error: unknown) => {
    throw hasCode(error, 'ENOTDIR')
      ? new InvalidArgumentError(`${path} is not a folder, so it cannot hold a store.`)
      : error
  })
  const { names, manifests, lookalikes } = listing
  const wasOpened = names.has(ENGINE_LOCK) || names.has(OWN.lock)
  const isOurs = (name: string): boolean =>
    Object.values<string>(OWN).includes(name) ||
    (wasOpened && (NUMBERED.test(name) || [CURRENT, ENGINE_LOCK, 'LOG', 'LOG.old'].includes(name)))
  const isStore = manifests.length > 0 || names.has(OWN.state) || (await readCurrent(path)) !== undefined
  const foreign = isStore ? undefined : ([...names].find((name) => !isOurs(name) && !isStray(name)) ?? lookalikes[0])

  if (foreign !== undefined) {
    throw new InvalidArgumentError(
      `${path} is not a LevelDB store: it holds other files, such as ${quote(foreign)}. Nothing was changed. ` +
        'Give a new or empty folder.',
    )
  }
  if (lookalikes[0] !== undefined) {
    throw new InvalidArgumentError(
      `${path} holds ${quote(lookalikes[0])}, which LevelDB would take for its own and delete. Nothing was changed. ` +
        'Move that file out of the folder.',
    )
  }
  if (!createIfMissing && holdsNoStore(listing)) {
    throw new InvalidArgumentError(`There is no store at ${path}. Check the path, and that its disk is mounted.`)
  }
}
