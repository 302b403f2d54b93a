import { type Datastore, InvalidArgumentError, WrappingDatastore } from '../../framework.js'
import { checkObject, checkStore, declare, drive, normalizePrefix, quote } from '../../kit.js'
import { MountDriver } from './mount-driver.js'
import { type Mount, MountTable } from './mount-table.js'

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
 * A key that a deeper mount shadows is neither read nor listed, so `open` refuses a new mount that would hide durable
 * keys. Where no mount covers a key, reads find nothing and a put is `NoMountError`. `atomic` and `expect` hold for a
 * batch that lands in one store that can honour them.
 */
export class MountDatastore extends WrappingDatastore {
  constructor(mounts: Readonly<Record<string, Datastore>>) {
    const list = listMounts(mounts)
    const stores = list.map(({ store }) => store)
    const atomicBatch = new Set(stores).size === 1 && stores.every((store) => store.traits.atomicBatch)
    super(stores, { type: 'mount', atomicBatch })
    const mounted = this.children.map((store, index) => ({ prefix: list[index]?.prefix ?? '', store }))
    const table = new MountTable(mounted)
    drive(this, new MountDriver(table, this.children))
    declare(this, {
      checksRanges: true,
      link: (index) => {
        const outer = mounted[index]?.prefix ?? ''
        return {
          label: outer || '/',
          prefixes: { outer, inner: '' },
          holds: (key) => table.ownerOf(key)?.prefix === outer,
        }
      },
    })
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
    return { prefix, store }
  })
}
