import { allFinished, ignore } from '../../async/promises.js'
import { AbstractDatastore } from '../../base/abstract-datastore.js'
import type { NativeSnapshot } from '../../base/back-end-hooks.js'
import { BaseDatastore } from '../../base/base-datastore.js'
import { getEntries } from '../../base/get-entries.js'
import { checkCount, checkOptions, checkStore } from '../../contract/arguments.js'
import type { CallOptions, Datastore, Entry, OpenOptions, Range, ReadOptions } from '../../contract/datastore.js'
import { ClosedError, InvalidArgumentError, ReadOnlyError, UnsupportedError } from '../../contract/errors.js'
import { SnapshotState, SnapshotRead } from '../../contract/snapshot-state.js'
import { checkHonoured, underLock } from '../../runtime/hand-written.js'
import { holdGates } from '../../runtime/lock/lock.js'
import { LockToken, tokenOf } from '../../runtime/lock/lock-token.js'
import { declare } from '../../runtime/stack/declare.js'
import { type Member, memberOf } from '../../runtime/stack/member.js'
import { stackOf } from '../../runtime/stack/stack.js'
import { MarkerSearch } from '../unfinished-restores.js'
import { groupsOf, openIfNew } from './unopened.js'

/** Options of `snapshot`. `maxBytes` and `spill` matter for back ends with no snapshots of their own, which save old values. */
export interface SnapshotOptions extends CallOptions {
  /** As in `open`, for a stack that was never opened. */
  createIfMissing?: boolean | undefined
  /** How much memory saved values may take. Default: 64 MiB. */
  maxBytes?: number | undefined
  /** Where they go past `maxBytes`: a store outside the stack. Without one, the snapshot then fails with `LimitError`. */
  spill?: Datastore | undefined
}

const DEFAULT_MAX_BYTES = 64 * 1024 * 1024

/**
 * A read-only view of the whole stack at one instant: it holds every write that was called before it, and none called
 * after. Its `close` releases it, and so does closing the stack.
 */
export async function snapshot(store: Datastore, options: SnapshotOptions = {}): Promise<Datastore> {
  const root = memberOf(store)
  checkOptions(options)
  const { maxBytes = DEFAULT_MAX_BYTES, spill, signal } = options
  checkCount('maxBytes', maxBytes)
  const members = root.subtree()
  if (spill !== undefined) checkSpill(spill, members)
  const state = new SnapshotState(maxBytes, spill)
  for (const member of members) checkHonoured(member.store, { snapshot: state })

  const take = (group: readonly Member[]): Promise<void> =>
    holdGates(group, new LockToken(tokenOf(options)), signal, async () => {
      if (group.includes(root)) {
        root.gate.checkOpen()
        new MarkerSearch(root, () => false).check()
      }
      // A side of a mirror may be closed. It is left out, and a read that reaches it is refused.
      for (const member of group) if (member.lifecycle?.isOpen) await enlist(member, state, signal)
    })
  const groups = groupsOf(root, members)
  openIfNew(root, options)
  try {
    await allFinished(groups.map(take))
  } catch (error) {
    await state.end(error).catch(ignore)
    throw error
  }
  const view = new SnapshotDatastore(underLock(store), state)
  await view.open()
  return view
}

/**
 * For a snapshot: the stack that it was taken of, and the options that read any of that stack's stores as of the
 * snapshot.
 */
export function sourceOfSnapshot(
  view: Datastore,
): { stack: Datastore; at(options: CallOptions): ReadOptions } | undefined {
  return memberOf(view).snapshotOf
}

function checkSpill(spill: Datastore, members: readonly Member[]): void {
  checkStore('spill', spill)
  if (
    memberOf(spill)
      .subtree()
      .some((member) => members.includes(member))
  ) {
    throw new InvalidArgumentError('The spill store must not share a store with the stack of the snapshot.')
  }
}

async function enlist(
  { store, lifecycle, declared }: Member,
  state: SnapshotState,
  signal?: AbortSignal,
): Promise<void> {
  const { maxBytes, spill } = state
  const capturing = { maxBytes, spill, signal, onRelease: state.onRelease.bind(state) }
  state.captured.set(
    store,
    await (AbstractDatastore.callsOf(store)?.driver.capture?.(state) ?? declared.capture?.(capturing)),
  )
  const end = (): Promise<void> =>
    state.end(new ClosedError(`The snapshot ended when its ${store.traits.type} store was closed.`))
  lifecycle?.closers.add(end)
  state.onRelease(() => void lifecycle?.closers.delete(end))
}

function refuseWrite(): never {
  throw new ReadOnlyError('A snapshot is read-only.')
}

class SnapshotDatastore extends BaseDatastore {
  readonly #source: Datastore
  readonly #state: SnapshotState

  constructor(source: Datastore, state: SnapshotState) {
    super({ type: 'snapshot', atomicBatch: true })
    const { expires, encrypts } = stackOf(source)
    declare(this, { checkOperations: refuseWrite, expires, encrypts })
    memberOf(this).snapshotOf = { stack: source, at: (options) => ({ ...options, snapshot: this.#newRead() }) }
    this.#source = source
    this.#state = state
  }

  #newRead(): SnapshotRead {
    this.#state.check()
    return new SnapshotRead(this.#state)
  }

  protected override _open(_options: OpenOptions): void {
    this.#state.check()
  }

  protected override _close(): Promise<void> {
    return this.#state.end(new ClosedError('The snapshot was closed. Take a new one.'))
  }

  protected _get(key: string, options: ReadOptions): Promise<Uint8Array | undefined> {
    return this.#read(options, (atSnapshot) => this.#source.get(key, atSnapshot))
  }

  protected override _getMany(keys: readonly string[], options: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return this.#read(options, (atSnapshot) => this.#source.getMany(keys, atSnapshot))
  }

  protected override _getEntries(keys: readonly string[], options: ReadOptions): Promise<(Entry | undefined)[]> {
    return this.#read(options, (atSnapshot) => getEntries(this.#source, keys, atSnapshot))
  }

  protected override _has(key: string, options: ReadOptions): Promise<boolean> {
    return this.#read(options, (atSnapshot) => this.#source.has(key, atSnapshot))
  }

  protected async *_scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const read = this.#newRead()
    for await (const chunk of this.#source.scan(range, { ...options, snapshot: read })) {
      checkRead(read)
      yield chunk
      read.state.check()
    }
    checkRead(read)
  }

  protected _batch(): never {
    refuseWrite()
  }

  /** Nothing changes here, so it is its own snapshot. */
  protected override _snapshot(): NativeSnapshot {
    return { close: ignore }
  }

  async #read<T>(options: ReadOptions, run: (options: ReadOptions) => Promise<T>): Promise<T> {
    const read = this.#newRead()
    const result = await run({ ...options, snapshot: read })
    checkRead(read)
    return result
  }
}

function checkRead(read: SnapshotRead): void {
  if (read.honoured) return
  throw new UnsupportedError(
    'A wrapper answered a snapshot read itself, or did not pass its options on, so the answer may be live data. ' +
      'While options.snapshot is set, a wrapper must ask its child, with those options.',
  )
}
