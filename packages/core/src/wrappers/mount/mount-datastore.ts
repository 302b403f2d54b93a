import { connect } from '../../datastore/abstract-datastore.js'
import { checkObject, checkStore } from '../../datastore/arguments.js'
import type { BatchOptions, Datastore, Operation } from '../../datastore/datastore.js'
import { normalizePrefix } from '../../datastore/keys.js'
import { addPrefix } from '../../datastore/ranges.js'
import { InvalidArgumentError, quote } from '../../errors.js'
import { underLock } from '../../stack/hand-written.js'
import { type Link, linkTo, preflight } from '../../stack/hooks.js'
import { WrappingDatastore } from '../wrapping-datastore.js'
import { type Mount, MountTable } from './mount-table.js'
import { MountedCalls } from './mounted-calls.js'

/**
 * Joins stores into one, each under a prefix. The longest whole-segment prefix wins, and is taken off the key. With
 * stores at `/` and `/blocks`:
 *
 * | Key | Lands in | As |
 * |---|---|---|
 * | `/blocks/x` | `/blocks` | `/x` |
 * | `/blocks` | `/` | `/blocks` |
 * | `/blockset` | `/` | `/blockset` |
 *
 * A key that a deeper mount shadows is neither read nor listed. Where no mount covers a key, reads find nothing and a
 * put is `NoMountError`. `atomic` and `expect` hold for a batch that lands in one store that can honour them.
 */
export class MountDatastore extends WrappingDatastore {
  readonly #mounts: readonly Mount[]
  readonly #table: MountTable
  readonly #calls: MountedCalls

  constructor(mounts: Readonly<Record<string, Datastore>>) {
    const list = listMounts(mounts)
    const stores = list.map(({ store }) => store)
    const atomicBatch = new Set(stores).size === 1 && stores.every((store) => store.traits.atomicBatch)
    super(stores, { type: 'mount', atomicBatch })
    this.#mounts = list
    this.#table = new MountTable(list)
    this.#calls = new MountedCalls(this.#table, stores)
    this[connect](this.#calls)
  }

  /** @internal */
  override [preflight](operations: readonly Operation[], options: BatchOptions): void {
    this.#calls.preflight(operations, options)
  }

  /** @internal */
  [linkTo](index: number): Link {
    const mount = this.#mounts[index] as Mount
    const { prefix } = mount
    return {
      label: prefix || '/',
      keyOut: (key) => (this.#table.ownerOf(prefix + key) === mount ? prefix + key : undefined),
      keyIn: (key) => (this.#table.ownerOf(key) === mount ? key.slice(prefix.length) : undefined),
      boundsOut: (bounds) => (prefix ? addPrefix(bounds, prefix) : bounds),
    }
  }
}

function listMounts(mounts: Readonly<Record<string, Datastore>>): Mount[] {
  checkObject('mounts', mounts)
  if (mounts instanceof Map) throw new InvalidArgumentError('mounts must be a plain object, not a Map.')
  const spellings = new Map<string, string>()
  return Object.entries(mounts).map(([spelling, store]) => {
    const prefix = normalizePrefix(spelling)
    const other = spellings.get(prefix)
    if (other !== undefined)
      throw new InvalidArgumentError(`${quote(other)} and ${quote(spelling)} are the same mount point.`)
    spellings.set(prefix, spelling)
    checkStore(`The store mounted at ${quote(spelling)}`, store)
    return { prefix, store: underLock(store) }
  })
}
