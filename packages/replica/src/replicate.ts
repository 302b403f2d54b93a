import { stringToUint8Array, uint8ArrayToString } from 'uint8array-extras'
import {
  type CallOptions,
  CorruptError,
  type Datastore,
  InvalidArgumentError,
  type Operation,
  UnsupportedError,
} from '#core'
import { RECORDS_PREFIX, checkOptions, checkStore, checkType, isUnder, memberOf, quote } from '#core/internal'
import { type Change, type Cursor, JournalDatastore } from '#journal'
import { ListingCutError } from './resumption.js'
import { type ChangeSource, checkSource } from './source.js'

/** Options of `replicate`. */
export interface ReplicateOptions extends CallOptions {
  /** Go on following the source, until the signal aborts. */
  live?: boolean | undefined
  /** Ignore the saved token and copy everything anew. This is the way on after a `CursorError`. */
  restart?: boolean | undefined
  /** Called each time that the store has become equal to the source as of this cursor. */
  onCheckpoint?: ((cursor: Cursor) => void) | undefined
}

const TOKEN_KEY = `${RECORDS_PREFIX}/replica`
const VERSION = 1
/** Past this, changes are written ahead of their checkpoint. Applying them a second time does no harm. */
const BATCH_BYTES = 16 * 1024 * 1024

/**
 * Makes the store equal to the source: its first run deletes all else that the store holds. It keeps its token in the
 * store, so it can be killed at any moment and run again.
 */
export async function replicate(source: ChangeSource, store: Datastore, options: ReplicateOptions = {}): Promise<void> {
  checkSource('source', source)
  checkStore('store', store)
  checkOptions(options)
  const { live, restart, onCheckpoint, ...callOptions } = options
  checkType('live', live, 'boolean')
  checkType('restart', restart, 'boolean')
  checkType('onCheckpoint', onCheckpoint, 'function')
  if (source instanceof JournalDatastore && (holds(store, source) || holds(source, store))) {
    throw new InvalidArgumentError('A journal cannot be replicated into a store above or beneath itself.')
  }

  const from = restart ? undefined : await readToken(store, callOptions)
  for (;;) {
    try {
      const target = new Target(store, from, callOptions)
      for await (const message of source.changes({ ...callOptions, from: from ?? 'start', live })) {
        // Not before the source has answered: a wrong address or bearer token must cost nothing.
        if (from === undefined && message.count === 0) await target.empty()
        if (message.kind !== 'checkpoint') {
          await target.apply(message.changes)
        } else {
          await target.reach(message.cursor.token)
          onCheckpoint?.(message.cursor)
        }
      }
      return
    } catch (error) {
      if (!(error instanceof ListingCutError)) throw error
    }
  }
}

/** Writes a stream to a store so that the saved token is never ahead of the data. */
class Target {
  readonly #store: Datastore
  readonly #options: CallOptions
  readonly #waiting = new Map<string, Operation>()
  #bytes = 0
  #token: string | undefined
  /** Data went ahead of its token, in a batch of its own. */
  #unsynced = false

  constructor(store: Datastore, token: string | undefined, options: CallOptions) {
    this.#store = store
    this.#token = token
    this.#options = options
  }

  async empty(): Promise<void> {
    // First, so that no old token outlives its data, and a store that cannot keep a token is refused untouched.
    await this.#store.batch([putToken(undefined)], { ...this.#options, sync: true })
    for await (const chunk of this.#store.scan({ keysOnly: true, ordered: false }, this.#options)) {
      await this.apply(chunk.map(({ key }) => ({ key, value: undefined })))
    }
  }

  async apply(changes: readonly Pick<Change, 'key' | 'value'>[]): Promise<void> {
    for (const { key, value } of changes) {
      if (isUnder(key, RECORDS_PREFIX)) continue
      this.#waiting.set(key, value ? { type: 'put', key, value } : { type: 'delete', key })
      this.#bytes += 100 + key.length + (value?.length ?? 0)
    }
    if (this.#bytes > BATCH_BYTES) await this.#writeData()
  }

  async reach(token: string): Promise<void> {
    if (token === this.#token) return
    if (!this.#store.traits.atomicBatch) await this.#writeData()
    // Without it, a power cut could keep the token and lose data from before it.
    if (this.#unsynced) await this.#store.sync(this.#options)
    await this.#store.batch([...this.#take(), putToken(token)], this.#options)
    this.#unsynced = false
    this.#token = token
  }

  async #writeData(): Promise<void> {
    if (this.#waiting.size === 0) return
    this.#unsynced = true
    await this.#store.batch(this.#take(), this.#options)
  }

  #take(): Operation[] {
    const operations = [...this.#waiting.values()]
    this.#waiting.clear()
    this.#bytes = 0
    return operations
  }
}

function holds(stack: Datastore, store: Datastore): boolean {
  return memberOf(stack).subtree().includes(memberOf(store))
}

function putToken(token: string | undefined): Operation {
  return { type: 'put', key: TOKEN_KEY, value: stringToUint8Array(JSON.stringify({ version: VERSION, token })) }
}

/** `undefined` until the first listing is complete. */
async function readToken(store: Datastore, options: CallOptions): Promise<string | undefined> {
  const stored = await store.get(TOKEN_KEY, options)
  if (!stored) return undefined
  const damaged = (cause?: unknown): CorruptError =>
    new CorruptError(`The replica's record ${quote(TOKEN_KEY)} cannot be read. Replicate with restart.`, { cause })
  let record: { version?: unknown; token?: unknown } | null
  try {
    record = JSON.parse(uint8ArrayToString(stored)) as typeof record
  } catch (error) {
    throw damaged(error)
  }
  if (typeof record?.version !== 'number') throw damaged()
  if (record.version !== VERSION) {
    throw new UnsupportedError(
      `The replica's record ${quote(TOKEN_KEY)} has version ${record.version}, and this cairnstore reads version ` +
        `${VERSION}. Nothing was changed. Upgrade cairnstore.`,
    )
  }
  if (record.token !== undefined && typeof record.token !== 'string') throw damaged()
  return record.token
}
