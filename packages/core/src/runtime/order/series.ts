import { bindContext } from '#platform'
import type { Awaitable } from '../../async/promises.js'
import { NO_OPTIONS, lifetimeOf } from '../../contract/arguments.js'
import { BytePool } from '../../contract/byte-pool.js'
import type { BatchOptions, Operation } from '../../contract/datastore.js'
import type { Driver } from '../../contract/driver.js'
import { tokenOf } from '../lock/lock-token.js'
import { GroupCommit, SplittingGroup } from './group-commit.js'

type Write = BatchOptions & { operations: readonly Operation[]; sendAlone: () => Awaitable<void> }

/** Any other option may mean something to a store beneath, so its write goes alone. */
const JOINABLE_OPTIONS = new Set<PropertyKey>(['signal', 'sync', 'atomic', 'ttlMs', 'expiresAt'])
/** Roughly what an operation takes beyond its bytes. */
const OVERHEAD = 32

/** The queue of a store whose writes run one at a time. */
export class Series extends GroupCommit<Write> {
  readonly #joins: boolean
  readonly #pool = new BytePool()
  readonly #send: (writes: Write[]) => Awaitable<void>

  constructor(write: NonNullable<Driver['write']>, splitsOn: Driver['splitsOn']) {
    const send = (writes: Write[]): Awaitable<void> =>
      write(
        ([] as Operation[]).concat(...writes.map(({ operations }) => operations)),
        writes.some(({ sync }) => sync) ? { sync: true } : NO_OPTIONS,
        'batch',
        writes.length > 1,
      )
    // A write that was joined with no other runs in its own caller's async context.
    const sendGroup = (writes: Write[]): Awaitable<void> => (writes.length > 1 ? send(writes) : writes[0]?.sendAlone())
    super(() => new SplittingGroup(sendGroup, splitsOn ?? (() => false)))
    this.#send = send
    this.#joins = splitsOn !== undefined
  }

  /** Like `ownValues`, but small values share a buffer. */
  ownValues(operations: Operation[]): void {
    for (const operation of operations) if (operation.type === 'put') operation.value = this.#pool.copy(operation.value)
  }

  /** Adds the write to the last group, if it may share one. */
  join(given: readonly Operation[], options: BatchOptions): Promise<void> | undefined {
    const isJoinable = (name: PropertyKey): boolean =>
      JOINABLE_OPTIONS.has(name) || Reflect.get(options, name) === undefined
    if (!this.#joins || tokenOf(options) || !Reflect.ownKeys(options).every(isJoinable)) return
    const lifetime = lifetimeOf(options)
    const operations = lifetime
      ? given.map((each) => (each.type === 'put' && !lifetimeOf(each) ? { ...each, ...lifetime } : each))
      : given
    let bytes = 0
    for (const each of operations) bytes += OVERHEAD + each.key.length + (each.type === 'put' ? each.value.length : 0)
    const { signal, sync } = options
    const write: Write = { operations, signal, sync, sendAlone: bindContext(() => this.#send([write])) }
    return this.add(write, bytes)
  }
}
