import { bindContext } from '#platform'
import type { Awaitable } from '../../async/promises.js'
import { NO_OPTIONS, lifetimeOf } from '../../contract/arguments.js'
import type { BatchOptions, Operation } from '../../contract/datastore.js'
import type { Driver } from '../../contract/driver.js'
import { tokenOf } from '../lock/lock-token.js'
import { GroupCommit, SplittingGroup } from './group-commit.js'

type Write = BatchOptions & { operations: readonly Operation[]; sendAlone: () => Awaitable<void> }

/** Any other option may mean something to a store beneath, so its write goes alone. */
const JOINABLE_OPTIONS = new Set<PropertyKey>(['signal', 'sync', 'atomic', 'ttlMs', 'expiresAt'])
/** Roughly what an operation takes beyond its bytes. */
const OVERHEAD = 32
const SMALL_BYTES = 4096

/** The queue of a store whose writes run one at a time. */
export class Series extends GroupCommit<Write> {
  readonly #joins: boolean
  readonly #send: (writes: Write[]) => Awaitable<void>

  constructor(write: NonNullable<Driver['write']>, splitsOn: Driver['splitsOn']) {
    const send = (writes: Write[]): Awaitable<void> =>
      write(
        writes.flatMap(({ operations }) => operations),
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

/** Like `ownValues`, but small values share one buffer, since allocating each costs more than storing it. */
export function poolValues(operations: Operation[]): void {
  const puts = operations.filter((operation) => operation.type === 'put')
  const pool = new Uint8Array(puts.reduce((sum, { value }) => sum + (value.length > SMALL_BYTES ? 0 : value.length), 0))
  let offset = 0
  for (const put of puts) {
    const { value } = put
    put.value =
      value.length > SMALL_BYTES ? new Uint8Array(value.length) : pool.subarray(offset, (offset += value.length))
    put.value.set(value)
  }
}
