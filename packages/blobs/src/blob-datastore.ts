import {
  type BatchOptions,
  type CallOptions,
  type Datastore,
  InvalidArgumentError,
  type JobOptions,
  type JobResult,
  LimitError,
  type OpenOptions,
  type Operation,
  type Results,
  UnsupportedError,
  WrappingDatastore,
  type WriteOptions,
} from '#core'
import {
  BLOBS_PREFIX,
  type Bounds,
  abortable,
  around,
  asMaintenance,
  asRead,
  boundsOfPrefix,
  checkBound,
  checkCount,
  checkObject,
  checkOptions,
  checkSelection,
  checkStore,
  checkType,
  declare,
  drive,
  expectAround,
  getEntries,
  guardOwnWrites,
  intersect,
  onAbort,
  preflight,
  quote,
  scanAround,
  sliceOf,
  successor,
} from '#kit'
import { type BlobStat, CHECKSUM_BYTES, decodeHead } from './format.js'
import { HEADS_PREFIX, checkName, firstHeadKey, headKey, nameOfHead } from './keys.js'
import { Superseded, readRange } from './pieces.js'
import { type BlobSource, SourceReader } from './source.js'
import { isReplica } from './surroundings.js'
import { OF_A_REPLICA, sweep } from './sweep.js'
import { Turns } from './turns.js'
import { verify } from './verify.js'
import { type Site, readHead, replaceHead, retire } from './versions.js'
import { BlobWrite, type Settings } from './write.js'

/** Options of `BlobDatastore`. */
export interface BlobOptions {
  /** The size of the pieces that new blobs are cut into. Default: 1 MiB, or what the child's values can hold. */
  pieceBytes?: number | undefined
  /**
   * Where other processes may write: how long `gc` spares a write that shows no sign of life. One that is idle for half
   * as long fails. Default: a day.
   */
  abandonedAfterMs?: number | undefined
}

/** Options of `readBlob`. */
export interface ReadBlobOptions extends CallOptions {
  /** The offset of the first byte. Default: 0. */
  start?: number | undefined
  /** The offset after the last byte. It may lie past the blob's end. */
  end?: number | undefined
  /** Only this content, as `statBlob` gave it. If the blob has changed since, the read is a transient `IOError`. */
  sha256?: string | undefined
}

/** Options of `listBlobs`. */
export interface ListBlobsOptions extends CallOptions {
  /** Only the names that start with this text. */
  prefix?: string | undefined
  /** Only the names that sort after this one. */
  after?: string | undefined
}

/** How long a change that was aborted may go on tidying up, and how much of that its caller waits for. */
const TIDY_MS = 10_000
const WAIT_MS = 1000

/**
 * Stores blobs: named streams of bytes, of any size. A blob appears whole or not at all, on any back end, and a read
 * gives one version or an error. Blobs are ordinary keys beneath `/.blobs`, which a query leaves out unless its range
 * lies within them. All other calls pass through.
 */
export class BlobDatastore extends WrappingDatastore {
  readonly online: readonly string[] = ['scrub', 'gc']
  readonly dryRuns: readonly string[] = ['scrub', 'gc']
  readonly #settings: Settings
  readonly #site: Site = { store: this.child, turns: new Turns(this) }
  readonly #checkOwnWrite = guardOwnWrites(this)
  #top: Datastore = this

  constructor(child: Datastore, options: BlobOptions = {}) {
    checkStore('A wrapped store', child)
    const settings = settingsFor(child, options)
    super(child, { type: 'blobs' })
    this.#settings = settings
    declare(this, { role: 'blobs', slices: { jobs: ['scrub', 'gc'] } })
    drive(this, {
      getEntries: (keys, given) => getEntries(this.child, keys, given),
      scan: (range, given) =>
        given.withBlobs || liesWithinBlobs(range)
          ? this.child.scan(range, given)
          : scanAround(this.child, BLOBS_PREFIX, range, given),
    })
  }

  override async batch(operations: readonly Operation[], options?: BatchOptions): Promise<void> {
    const expectRanges = options?.expectRanges?.flatMap((range) =>
      liesWithinBlobs(range) ? range : expectAround(BLOBS_PREFIX, range),
    )
    return super.batch(operations, expectRanges ? { ...options, expectRanges } : options)
  }

  /**
   * Stores what the source yields, on stable storage, in place of any blob of this name. Of writers at the same time,
   * the last to finish wins. A write that fails closes its source and removes its pieces; `close` makes it fail.
   */
  async writeBlob(name: string, source: BlobSource, options: CallOptions = {}): Promise<BlobStat> {
    const reader = new SourceReader(source)
    try {
      return await this.#change(name, options, (signal, lasting) =>
        new BlobWrite(this.#site, name, this.#settings, signal, lasting).run(reader),
      )
    } finally {
      reader.close()
    }
  }

  /**
   * The blob's bytes, verified. No such blob is `InvalidArgumentError`. One that is replaced or deleted during the read
   * is a transient `IOError`.
   */
  async *readBlob(name: string, options: ReadBlobOptions = {}): AsyncIterable<Uint8Array> {
    this.#check(name, options)
    checkSelection('readBlob', options, ['start', 'end', 'sha256'])
    const { start = 0, end = Infinity, sha256, ...passed } = options
    checkCount('start', start)
    checkCount('end', end)
    checkType('sha256', sha256, 'string')
    for (let hasBegun = false; ;) {
      const head = await readHead(this, name, passed)
      if (sha256 !== undefined && head?.sha256 !== sha256) throw new Superseded(name)
      if (!head) throw new InvalidArgumentError(`There is no blob ${quote(name)}. statBlob tells whether one exists.`)
      try {
        for await (const bytes of readRange(this, head, { start, end }, passed)) {
          hasBegun = true
          yield bytes
        }
        return
      } catch (error) {
        if (hasBegun || !(error instanceof Superseded)) throw error
      }
    }
  }

  /** `undefined` if there is no such blob. */
  async statBlob(name: string, options: CallOptions = {}): Promise<BlobStat | undefined> {
    this.#check(name, options)
    const head = await readHead(this, name, options)
    return head && { size: head.size, sha256: head.sha256 }
  }

  /** Deletes the blob, on stable storage, and then its pieces. Deleting an absent one is no error. */
  deleteBlob(name: string, options: CallOptions = {}): Promise<void> {
    return this.#change(name, options, async (_signal, lasting) =>
      retire(this.#site, await replaceHead(this.#site, name, undefined, lasting), lasting),
    )
  }

  /** The blobs, in the order of their names' UTF-8 bytes. */
  listBlobs(options: ListBlobsOptions = {}): Results<BlobStat & { name: string }> {
    const list = (): AsyncGenerator<BlobStat & { name: string }> => this.#list(options)
    return {
      [Symbol.asyncIterator]: list,
      async toArray() {
        const all = []
        for await (const blob of list()) all.push(blob)
        return all
      },
    }
  }

  /** Reads every piece of every blob. It cannot repair one. */
  scrub(options: JobOptions = {}): Promise<JobResult> {
    return verify(this.child, sliceOf(this, options), options)
  }

  /** Deletes what killed writers left. The stores beneath give the space back in their own `gc`, which comes after. */
  async gc(options: JobOptions = {}): Promise<JobResult> {
    if (await isReplica(this.child, this.#top, options)) return { notes: [OF_A_REPLICA] }
    return sweep(this.#site, this.#settings.abandonedAfterMs, sliceOf(this, options), options)
  }

  protected override _open(options: OpenOptions): void {
    this.#top = options.top ?? this
  }

  async *#list(options: ListBlobsOptions): AsyncGenerator<BlobStat & { name: string }> {
    checkOptions(options)
    checkSelection('listBlobs', options, ['prefix', 'after'])
    const { prefix = '', after, ...passed } = options
    checkBound('prefix', prefix)
    checkBound('after', after)
    const first = firstHeadKey(prefix)
    const later = { gte: after === undefined ? undefined : successor(headKey(after)) }
    const bounds = intersect({ ...boundsOfPrefix(HEADS_PREFIX), gte: first }, later)
    for await (const { key, value } of this.query(bounds, passed)) {
      if (!key.startsWith(first)) return
      const name = nameOfHead(key)
      if (!name.startsWith(prefix)) continue
      const { size, sha256 } = decodeHead(name, value)
      yield { name, size, sha256 }
    }
  }

  /** Runs a change of several steps on the child. `close` aborts it, and keeps the child open until it has ended. */
  async #change<T>(
    name: string,
    options: BatchOptions,
    run: (signal: AbortSignal, lasting: WriteOptions) => Promise<T>,
  ): Promise<T> {
    this.#check(name, options)
    this.#checkOwnWrite('A blob write', [headKey(name)])
    const { sync: _, ...passed } = options
    const refused = (['ttlMs', 'expiresAt', 'expect'] as const).find((option) => options[option] !== undefined)
    if (refused) throw new UnsupportedError(`Blobs have no ${refused}. Nothing was changed.`)
    const change = asMaintenance([this], [options.signal], async (signal) => {
      await asRead(this, [], { ...passed, signal }, () => preflight(this, [{ type: 'delete', key: headKey(name) }], {}))
      return withGrace(signal, TIDY_MS, (later) => run(signal, { ...passed, signal: later, expiresAt: Infinity }))
    })
    return withGrace(options.signal, WAIT_MS, (later) => abortable(change, later))
  }

  #check(name: string, options: CallOptions): void {
    checkName(name, this.traits.maxKeyBytes)
    checkOptions(options)
  }
}

function liesWithinBlobs(range: Bounds): boolean {
  return around(range, [BLOBS_PREFIX]).length === 0
}

function settingsFor(child: Datastore, options: BlobOptions): Settings {
  checkObject('options', options)
  const { type, maxValueBytes } = child.traits
  const most = maxValueBytes - CHECKSUM_BYTES
  const { pieceBytes = Math.min(1 << 20, most), abandonedAfterMs = 86_400_000 } = options
  checkCount('pieceBytes', pieceBytes, 1)
  checkCount('abandonedAfterMs', abandonedAfterMs, 1)
  if (pieceBytes <= most) return { pieceBytes, abandonedAfterMs }
  throw new LimitError(`pieceBytes can be at most ${most} over the ${type} store, to fit its values.`)
}

/** Runs `fn` with a signal that aborts `ms` after this one. */
async function withGrace<T>(
  signal: AbortSignal | undefined,
  ms: number,
  fn: (later: AbortSignal) => Promise<T>,
): Promise<T> {
  const later = new AbortController()
  let timer: NodeJS.Timeout | undefined
  const stopListening = onAbort(signal, (reason) => (timer = setTimeout(() => later.abort(reason), ms)))
  try {
    return await fn(later.signal)
  } finally {
    stopListening()
    clearTimeout(timer)
  }
}
