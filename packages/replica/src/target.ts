import { type Hash, createHash } from 'node:crypto'
import { type CallOptions, CursorError, type Datastore, type Operation, type WriteOptions } from '#core'
import type { Change, Cursor } from '#journal'
import { RECORDS_PREFIX, entryOf, isUnder, putOf } from '#kit'
import { type Ahead, type ReplicaRecord, putRecord } from './record.js'
import { hashChange } from './resumption.js'

/** Past this weight, changes are written ahead of their checkpoint. */
const BATCH_WEIGHT = 16 * 1024 * 1024

type Write = Pick<Change, 'key' | 'value' | 'expiresAt'>

/**
 * Writes a stream to a store so that the saved token is never ahead of the data. Data that goes ahead of the token is
 * noted first: the token stays good at a source that loses those writes, which would then never be undone.
 */
export class Target {
  readonly #store: Datastore
  readonly #options: WriteOptions
  readonly #ignoreDeadlines: boolean
  #token: string | undefined
  #hasWatermark: boolean
  /** The changes that an earlier run wrote past the token. Nothing is written until the source has sent them again. */
  #owed: Ahead | undefined
  #waiting: Write[] = []
  /** The weight of the changes since the token, and of those among them that are written. */
  #received = 0
  #written = 0
  /** The hash of the changes since the token that are written. */
  #hash = createHash('sha256')

  constructor(
    store: Datastore,
    { token, watermark, ahead }: ReplicaRecord,
    ignoreDeadlines: boolean,
    options: CallOptions,
  ) {
    this.#store = store
    this.#token = token
    this.#hasWatermark = watermark !== undefined
    this.#owed = ahead
    this.#ignoreDeadlines = ignoreDeadlines
    this.#options = { ...options, replays: true, replicates: true }
  }

  async empty(): Promise<void> {
    // First, so that no old token outlives its data, and a store that cannot keep a token is refused untouched.
    await this.#store.batch([putRecord(this.#store, {})], { ...this.#options, sync: true })
    for await (const chunk of this.#store.scan(
      { keysOnly: true, ordered: false },
      { ...this.#options, withBlobs: true },
    )) {
      await this.apply(chunk.map(({ key }) => ({ key, value: undefined })))
    }
  }

  async apply(changes: readonly Write[]): Promise<void> {
    for (const change of changes) {
      if (isUnder(change.key, RECORDS_PREFIX)) continue
      this.#waiting.push(change)
      this.#received += 100 + change.key.length + (change.value?.length ?? 0)
      if (this.#owed) this.#settle(this.#owed)
    }
    if (!this.#owed && this.#received - this.#written > BATCH_WEIGHT) await this.#writeAhead()
  }

  /** Says whether the store now equals the source as of this cursor. It does not while it holds later changes. */
  async reach({ token, watermark, id }: Cursor): Promise<boolean> {
    if (this.#owed) return false
    if (token === this.#token && this.#hasWatermark) return true
    if (!this.#store.traits.atomicBatch) await this.#writeAhead()
    await this.#save(this.#take(), { token, watermark, id }, this.#options)
    this.#token = token
    this.#hasWatermark = true
    if (this.#written > 0) this.#hash = createHash('sha256')
    this.#received = this.#written = 0
    return true
  }

  /** The stream has reached the source's head. */
  end(): void {
    if (this.#owed) throw lostWrites()
  }

  #settle({ written, begun, digest }: Ahead): void {
    if (this.#received <= written) {
      this.#hash = this.#hashAll()
      this.#written = this.#received
      this.#waiting = []
    } else if (this.#received >= begun) {
      if (this.#hashAll().digest('hex') !== digest) throw lostWrites()
      this.#owed = undefined
    }
  }

  async #writeAhead(): Promise<void> {
    if (this.#waiting.length === 0) return
    // A listing has no token to be ahead of.
    if (this.#token !== undefined) {
      this.#hash = this.#hashAll()
      const ahead = { written: this.#written, begun: this.#received, digest: this.#hash.copy().digest('hex') }
      await this.#save([], { token: this.#token, ahead }, { ...this.#options, sync: true })
    }
    await this.#store.batch(this.#take(), this.#options)
    this.#written = this.#received
  }

  async #save(data: Operation[], record: ReplicaRecord, options: WriteOptions): Promise<void> {
    // Without this sync, a power cut could keep the record and lose data that was written before it.
    if (this.#written > 0) await this.#store.sync(this.#options)
    await this.#store.batch([...data, putRecord(this.#store, record)], options)
  }

  #hashAll(): Hash {
    return this.#waiting.reduce(hashChange, this.#hash.copy())
  }

  /** The last waiting change of each key. */
  #take(): Operation[] {
    const last = new Map(this.#waiting.map((change) => [change.key, change]))
    this.#waiting = []
    return Array.from(last.values(), ({ key, value, expiresAt }) =>
      value ? putOf(this.#store, entryOf(key, value, expiresAt), this.#ignoreDeadlines) : { type: 'delete', key },
    )
  }
}

function lostWrites(): CursorError {
  return new CursorError(
    'The source no longer has writes that this replica holds, as happens when it loses power or an older copy of it ' +
      'is put back. Nothing was changed. Replicate with restart.',
  )
}
