import { CloseFailedError, OpenFailedError } from 'interface-store'
import { type CallOptions, type Datastore, WrappingDatastore } from '#core'
import { messageOf } from '#kit'

/**
 * How Helia, libp2p and apps open and close an adapter. An adapter holds its store as a wrapper would: it leaves the
 * store open if the app opened it, or if another adapter or wrapper still holds it.
 */
export interface IpfsLifecycle {
  open(): Promise<void>
  /** Calls fail from now until `open` or `start`. */
  close(): Promise<void>
  /** The same as `open`. libp2p calls it, and so does Helia on its datastore. */
  start(): Promise<void>
  /** Like `close`, but the next call opens the store again: a restarting Helia reads before it calls `start`. */
  stop(): Promise<void>
}

/** One of interface-store's errors. */
type Failure = new (message: string) => Error

/** What the datastore and blockstore adapters share: the lifecycle, and interface-store's error names. */
export abstract class Adapter implements IpfsLifecycle {
  readonly #holder: Datastore
  #state: 'running' | 'stopped' | 'closed' = 'running'

  constructor(store: Datastore) {
    this.#holder = new WrappingDatastore(store, { type: 'IPFS adapter' })
  }

  open(): Promise<void> {
    this.#state = 'running'
    return failingAs(OpenFailedError, undefined, () => this.#holder.open())
  }

  close(): Promise<void> {
    this.#state = 'closed'
    return failingAs(CloseFailedError, undefined, () => this.#holder.close())
  }

  start(): Promise<void> {
    return this.open()
  }

  stop(): Promise<void> {
    if (this.#state === 'running') this.#state = 'stopped'
    return failingAs(CloseFailedError, undefined, () => this.#holder.close())
  }

  /** libp2p stops all its parts at once, so their last writes may have opened the store again. */
  afterStop(): Promise<void> {
    return this.stop()
  }

  /** The store, for one call. */
  protected get store(): Datastore {
    if (this.#state === 'stopped') {
      this.#state = 'running'
      // The call waits for this open, and shares its error.
      this.#holder.open().catch(() => {
        if (this.#state === 'running') this.#state = 'stopped'
      })
    }
    return this.#holder
  }
}

/** Makes the call at once. Its error becomes the `cause` of a `Failure`, unless it is an abort's reason. */
export async function failingAs<T>(
  Failure: Failure,
  options: CallOptions | undefined,
  call: () => Promise<T>,
): Promise<T> {
  try {
    return await call()
  } catch (error) {
    if (options?.signal?.aborted && error === options.signal.reason) throw error
    throw Object.assign(new Failure(messageOf(error)), { cause: error })
  }
}

const OWN_OPTIONS = ['signal', 'lockToken', 'readAt', 'snapshot', 'sync', 'ttlMs', 'expiresAt']

/** Helia and libp2p pass on options of their own, such as an IPNS record's `ttl`, which are not meant for the store. */
export function ownOptions(options: CallOptions | undefined): CallOptions | undefined {
  if (!options) return undefined
  const names = OWN_OPTIONS.filter((name) => name in options)
  return Object.fromEntries(names.map((name) => [name, Reflect.get(options, name)]))
}
