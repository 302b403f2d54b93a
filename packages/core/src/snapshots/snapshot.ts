import { allFinished, ignore } from '../async/promises.js'
import { checkCount, checkOptions, checkStore } from '../datastore/arguments.js'
import { BaseDatastore, type NativeSnapshot, tuning } from '../datastore/base-datastore.js'
import type { CallOptions, Datastore, Entry, OpenOptions, Range, ReadOptions } from '../datastore/datastore.js'
import { ClosedError, CorruptError, InvalidArgumentError, ReadOnlyError, UnsupportedError } from '../errors.js'
import { holdGates } from '../lock/lock.js'
import { Pass, passOf } from '../lock/pass.js'
import { knownUnfinishedRestores } from '../restores/unfinished.js'
import { checkHonoured, underLock } from '../stack/hand-written.js'
import { capture, hooksOf } from '../stack/hooks.js'
import { type Member, memberOf } from '../stack/member.js'
import { Instant, SnapshotRead } from './instant.js'
import { groupsOf, knock } from './unopened.js'

/** Options of `snapshot`. They matter for back ends with no snapshots of their own, which save old values. */
export interface SnapshotOptions extends CallOptions {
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
  const instant = new Instant(maxBytes, spill)
  for (const member of members) checkHonoured(member.store, { snapshot: instant })

  const take = (group: readonly Member[]): Promise<void> =>
    holdGates(group, new Pass(passOf(options)), signal, async () => {
      if (group.includes(root)) checkWhole(root)
      // A side of a mirror may be closed. It is left out, and a read that reaches it is refused.
      for (const member of group) if (member.lifecycle?.isOpen) await enlist(member, instant)
    })
  const groups = groupsOf(root, members)
  knock(root, options)
  try {
    await allFinished(groups.map(take))
  } catch (error) {
    await instant.end(error).catch(ignore)
    throw error
  }
  const view = new SnapshotDatastore(underLock(store), instant)
  await view.open()
  return view
}

/** Options for reading a store in the stack of a snapshot directly, as of that snapshot. */
export function optionsAtSnapshot(view: Datastore, options: CallOptions = {}): ReadOptions {
  if (!(view instanceof SnapshotDatastore)) throw new InvalidArgumentError('The store is not a snapshot.')
  return { ...options, snapshot: SnapshotDatastore.readOf(view) }
}

/** The stack that a store is a snapshot of, if it is one. */
export function stackOfSnapshot(store: Datastore): Datastore | undefined {
  return store instanceof SnapshotDatastore ? SnapshotDatastore.sourceOf(store) : undefined
}

function checkWhole(root: Member): void {
  root.gate.checkOpen()
  const [unfinished] = knownUnfinishedRestores(root)
  if (unfinished) throw new CorruptError(unfinished.message)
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

async function enlist({ store, lifecycle }: Member, instant: Instant): Promise<void> {
  const hooks = hooksOf(store)
  if (hooks[capture]) instant.captured.set(store, await hooks[capture](instant))
  const end = (): Promise<void> =>
    instant.end(new ClosedError(`The snapshot ended when its ${store.traits.type} store was closed.`))
  lifecycle?.closers.add(end)
  instant.onRelease(() => void lifecycle?.closers.delete(end))
}

function refuseWrite(): never {
  throw new ReadOnlyError('A snapshot is read-only.')
}

class SnapshotDatastore extends BaseDatastore {
  readonly #source: Datastore
  readonly #instant: Instant

  constructor(source: Datastore, instant: Instant) {
    const traits = { type: 'snapshot', atomicBatch: true, [tuning]: { checkOperations: refuseWrite } }
    super(traits)
    this.#source = source
    this.#instant = instant
  }

  static sourceOf(view: SnapshotDatastore): Datastore {
    return view.#source
  }

  static readOf(view: SnapshotDatastore): SnapshotRead {
    view.#instant.check()
    return new SnapshotRead(view.#instant)
  }

  protected override _open(_options: OpenOptions): void {
    this.#instant.check()
  }

  protected override _close(): Promise<void> {
    return this.#instant.end(new ClosedError('The snapshot was closed. Take a new one.'))
  }

  protected _get(key: string, options: ReadOptions): Promise<Uint8Array | undefined> {
    return this.#read(options, (atInstant) => this.#source.get(key, atInstant))
  }

  protected override _getMany(keys: readonly string[], options: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    return this.#read(options, (atInstant) => this.#source.getMany(keys, atInstant))
  }

  protected override _has(key: string, options: ReadOptions): Promise<boolean> {
    return this.#read(options, (atInstant) => this.#source.has(key, atInstant))
  }

  protected async *_scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    const read = SnapshotDatastore.readOf(this)
    for await (const chunk of this.#source.scan(range, { ...options, snapshot: read })) {
      checkRead(read)
      yield chunk
      read.instant.check()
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
    const read = SnapshotDatastore.readOf(this)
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
