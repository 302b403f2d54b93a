import { type Hash, createHash } from 'node:crypto'
import { IOError, InvalidArgumentError, LimitError } from '#core'
import { allFinished } from '#kit'
import { Decryption } from './decryption.js'
import { FrameReader } from './frames.js'
import { ItemReader } from './item-reader.js'
import { END, type Item } from './items.js'
import { merge } from './merge.js'
import { type BackupSource, type Source, type SourceOptions, checkSource, nameOf, openSources } from './source.js'

/** What is known of a link once all of it has been read. */
interface Link {
  name: string
  /** Of its content, so that it stays the same when the link is decrypted or encrypted anew. */
  sha256: string
  /** Of its bytes as they were given. */
  stored: { size: number; sha256: string }
  /** The SHA-256 of the link that it was built on. */
  base: string | undefined
}

interface ChainOptions {
  /** Something is to be built on it. */
  isBase?: boolean
  identities?: readonly string[] | undefined
}

/** Each link costs an open file, and a frame in memory. */
export const MAX_LINKS = 500

/** One source or several, as a list of its own. */
export function checkChain(what: string, given: unknown, maxLinks = MAX_LINKS): BackupSource[] {
  if (!Array.isArray(given)) {
    checkSource(what, given)
    return [given]
  }
  if (given.length === 0) throw new InvalidArgumentError(`${what} is an empty list. Give at least a full backup.`)
  if (given.length > maxLinks) {
    throw new LimitError(
      `${what} has ${given.length} links, over the limit of ${maxLinks}. Start a new chain with a full backup.`,
    )
  }
  return Array.from(given, (link: unknown, index) => {
    checkSource(`${what}'s link ${index + 1}`, link)
    if (given.indexOf(link) === index) return link
    throw new InvalidArgumentError(`${nameOf(link, index, given)} is in the chain twice. Give each link once.`)
  })
}

/** Runs `work` on files and streams, which are closed afterwards. */
export async function withChain<T>(
  links: readonly BackupSource[],
  { identities, ...options }: SourceOptions & Pick<ChainOptions, 'identities'>,
  work: (chain: Chain) => Promise<T>,
): Promise<T> {
  const chain = new Chain(openSources(links, options), { identities })
  return work(chain).finally(() => chain.close())
}

/** A full backup and the incremental ones after it, read as the one full backup that they add up to. */
export class Chain {
  /** Filled by the first reading, unless there is one link and nothing to be built on it. */
  links: Link[] = []
  /** The values of the keeper items, once it has been read. */
  keepers: Uint8Array[] = []
  readonly #sources: readonly Source[]
  readonly #hashes: boolean
  readonly #identities: readonly string[]
  #opened: { decryption: Decryption; reader: ItemReader }[] = []

  constructor(sources: readonly Source[], { isBase = false, identities = [] }: ChainOptions = {}) {
    this.#identities = identities
    this.#sources = sources
    this.#hashes = isBase || sources.length > 1
  }

  /** What messages call it. */
  get name(): string {
    const last = this.#sources.at(-1)?.name ?? ''
    return this.#sources.length === 1 ? last : `The chain that ends with ${last}`
  }

  /** How many bytes the latest reading has taken. */
  get offset(): number {
    return this.#opened.reduce(
      (sum, { decryption, reader }) => sum + (decryption.encrypted?.size ?? reader.frames.offset),
      0,
    )
  }

  get size(): number | undefined {
    const total = this.#sources.reduce((sum, { size }) => sum + (size ?? NaN), 0)
    return Number.isNaN(total) ? undefined : total
  }

  /** The items, about a frame's worth at a time. That the links belong together is sure only once `END` has come. */
  async *items(signal: AbortSignal | undefined): AsyncGenerator<Item[]> {
    const opened = this.#sources.map((source) => {
      const hash = createHash('sha256')
      const decryption = new Decryption(source.name, this.#identities)
      const content = decryption.read(source.read())
      const frames = new FrameReader(source.name, this.#hashes ? hashing(content, hash) : content)
      return { name: source.name, hash, decryption, reader: new ItemReader(frames, signal) }
    })
    this.#opened = opened
    const readers = opened.map(({ reader }) => reader)
    for (const reader of readers) await reader.start()
    checkKinds(opened.map(({ name, reader }) => ({ name, base: reader.base })))

    const { rest, keepers, fault } = yield* merge(readers)
    for (const reader of readers) await reader.finish()
    if (this.#hashes) {
      this.#accept(
        opened.map(({ name, hash, decryption: { encrypted }, reader: { base, frames } }) => {
          const sha256 = hash.digest('hex')
          const stored = { size: encrypted?.size ?? frames.offset, sha256: encrypted?.hash.digest('hex') ?? sha256 }
          return { name, base, sha256, stored }
        }),
      )
    }
    if (fault) throw fault
    this.keepers = keepers
    yield [...rest, END]
  }

  async close(): Promise<void> {
    await allFinished(this.#sources.map(async (source) => source.close?.()))
  }

  #accept(links: Link[]): void {
    const changed = this.links.find(({ sha256 }, index) => sha256 !== links[index]?.sha256)
    if (changed) throw new IOError(`${changed.name} changed while it was being read. Try again once nothing writes it.`)
    checkOrder(links)
    this.links = links
  }
}

async function* hashing(chunks: AsyncIterable<Uint8Array>, hash: Hash): AsyncGenerator<Uint8Array> {
  for await (const chunk of chunks) {
    hash.update(chunk)
    yield chunk
  }
}

/** What the start of each link tells, before any is read through. */
function checkKinds([first, ...later]: Pick<Link, 'name' | 'base'>[]): void {
  const full = later.find(({ base }) => base === undefined)
  if (full) {
    throw new InvalidArgumentError(
      `${full.name} is a full backup, and is out of order: a chain has one full backup, at its start. Give it ` +
        'first, and then only the incremental backups that were built on it, oldest first.',
    )
  }
  if (first?.base === undefined) return
  throw new InvalidArgumentError(
    `${first.name} is an incremental backup, and the link before it is missing (SHA-256 ${first.base}). ` +
      'Give the whole chain: the full backup, and then each incremental one, oldest first.',
  )
}

function checkOrder(links: readonly Link[]): void {
  for (const [index, { name, sha256, base }] of links.entries()) {
    const before = links[index - 1]
    if (!before || base === before.sha256) continue
    const twin = links.slice(0, index).find((other) => other.sha256 === sha256)
    if (twin)
      throw new InvalidArgumentError(`${name} is in the chain twice, first as ${twin.name}. Give each link once.`)
    const parent = links.find((other) => other.sha256 === base)
    if (!parent) {
      throw new InvalidArgumentError(
        `${name} does not follow ${before.name}: a link between them is missing, or it was built on another ` +
          `base. Its base is the backup whose SHA-256 is ${base}: give that backup before it.`,
      )
    }
    throw new InvalidArgumentError(
      `${name} was built on ${parent.name}, not on ${before.name}. ` +
        (links.indexOf(parent) > index
          ? 'The chain is out of order: give its links oldest first.'
          : 'Leave out the links between it and its base.'),
    )
  }
}
