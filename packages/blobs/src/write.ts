import { type CallOptions, ConflictError, type Datastore, type Expectation, IOError } from '#core'
import { Claim } from './claim.js'
import { type BlobStat, type Head, countPieces, encodeHead } from './format.js'
import { type Version, newVersion, pieceKey } from './keys.js'
import { PieceWriter } from './pieces.js'
import type { SourceReader } from './source.js'
import { isAlone, keepsHistory } from './surroundings.js'
import { type Found, type Site, discard, findHead, replaceHead, retire, setHead } from './versions.js'

export interface Settings {
  pieceBytes: number
  abandonedAfterMs: number
}

/** One write of a blob: its claim, its pieces, a sync, and only then its head. */
export class BlobWrite {
  readonly #site: Site
  readonly #store: Datastore
  readonly #version: Version
  readonly #pieceBytes: number
  readonly #claim: Claim
  readonly #pieces: PieceWriter
  /** Stops the write between two steps. */
  readonly #signal: AbortSignal
  /** Options for the store's calls. Their signal aborts later, so that a step can finish and the write can tidy up. */
  readonly #options: CallOptions
  #hasSentHead = false

  constructor(site: Site, name: string, settings: Settings, signal: AbortSignal, options: CallOptions) {
    const { store } = site
    this.#site = site
    this.#store = store
    this.#version = newVersion(name)
    this.#pieceBytes = settings.pieceBytes
    this.#signal = signal
    this.#options = options
    this.#claim = new Claim(store, this.#version, settings.abandonedAfterMs)
    this.#pieces = new PieceWriter(this.#version, settings.pieceBytes, {
      put: (key, value) => store.put(key, value, this.#options),
      sync: () => store.sync(options),
    })
  }

  async run(source: SourceReader): Promise<BlobStat> {
    const [store, version] = [this.#store, this.#version]
    // A blob in a later format is refused before the source is read.
    await findHead(store, version.name, this.#options)
    try {
      await this.#claim.stake(this.#options)
      const stat = await this.#fill(source)
      const old = await this.#commit({ ...version, ...stat, pieceBytes: this.#pieceBytes })
      // The write has succeeded, whatever this leaves to gc.
      await retire(this.#site, old, this.#options).catch(() => {})
      return stat
    } catch (error) {
      await this.#pieces.settled()
      if (!this.#mayYetLand(error))
        await discard(this.#site, version, this.#pieces.count, this.#options).catch(() => {})
      throw error
    } finally {
      this.#claim.release()
    }
  }

  async #fill(source: SourceReader): Promise<BlobStat> {
    for (let rest: Uint8Array | undefined; (rest = rest?.length ? rest : await source.read(this.#signal));) {
      await this.#goOn()
      rest = await this.#pieces.add(rest)
    }
    return this.#pieces.finish()
  }

  async #commit(head: Head): Promise<Found> {
    const [store, claim, options] = [this.#store, this.#claim, this.#options]
    await this.#goOn()
    if (keepsHistory(store)) await this.#checkNothingUndone(head)
    await store.sync(options)
    const conditions = (): Expectation[] => {
      this.#signal.throwIfAborted()
      claim.touch()
      this.#hasSentHead = true
      return claim.expectations
    }
    const old = await replaceHead(this.#site, head.name, encodeHead(head), options, conditions).catch(
      (error: unknown) => {
        throw error instanceof ConflictError ? claim.lost() : error
      },
    )
    if (await claim.stands(options)) return old

    // Either the next writer has already replaced this version, or `expect` did not hold across processes and gc has it.
    const now = await findHead(store, head.name, options)
    if (now.head?.id !== head.id) return old
    await setHead(store, head.name, old.expect[0]?.value, { ...options, expect: now.expect })
    throw claim.lost()
  }

  /**
   * Checks that every piece is still there, since a rollback may have undone pieces and left the claim. A later
   * rollback would also undo the heartbeat written here, which the head's write expects.
   */
  async #checkNothingUndone(head: Head): Promise<void> {
    await this.#claim.beat(this.#options)
    for (let index = 0; index < countPieces(head); index++) {
      this.#signal.throwIfAborted()
      if (!(await this.#store.has(pieceKey(head, index), this.#options))) throw this.#claim.lost()
    }
  }

  async #goOn(): Promise<void> {
    this.#signal.throwIfAborted()
    this.#claim.touch()
    if (this.#claim.isBeatDue) await this.#claim.beat(this.#options)
  }

  /** A head whose answer was lost may still reach a server, and must then find its pieces. */
  #mayYetLand(error: unknown): boolean {
    return this.#hasSentHead && error instanceof IOError && error.transient && !error.unapplied && !isAlone(this.#store)
  }
}
