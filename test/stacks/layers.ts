import * as core from 'cairnstore'
import { BlobDatastore } from 'cairnstore/blobs'
import { CompressedDatastore } from 'cairnstore/compression'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { IndexingDatastore } from 'cairnstore/indexes'
import { JournalDatastore } from 'cairnstore/journal'
import { SharedDatastore } from 'cairnstore/shared'
import { QuotaDatastore } from '../../examples/quota-datastore.js'

export const DEFAULT_TTL_MS = 5000

const overAll = { prefix: '/', codec: 'json', plaintextKeys: true }
const INDEXES = {
  byEmail: { ...overAll, fields: ['email'], unique: true, hashed: true },
  byTag: { ...overAll, fields: ['tag'], totals: ['stamp'] },
}

class Watching extends core.WrappingDatastore {
  get(key, options) {
    return super.get(key, options)
  }
}

/** In the order that the manual teaches, from the top. Those after `checksum` may go anywhere. */
const WRAPPERS = {
  blobs: (child) => new BlobDatastore(child, { pieceBytes: 16 }),
  journal: (child) => new JournalDatastore(child),
  indexes: (child) => new IndexingDatastore(child, INDEXES),
  quota: (child) => new QuotaDatastore(child, 1e9),
  cache: (child) => new core.CacheDatastore(child, { maxBytes: 1500 }),
  expiry: (child) => new core.ExpiringDatastore(child),
  'default expiry': (child) => new core.ExpiringDatastore(child, { ttlMs: DEFAULT_TTL_MS }),
  compression: (child) => new CompressedDatastore(child),
  encryption: (child) => new EncryptedDatastore(child, { keys: [new Uint8Array(32).fill(7)] }),
  mirror: undefined,
  checksum: (child) => new core.ChecksumDatastore(child),
  measure: (child) => new core.MeasureDatastore(child),
  retry: (child) => new core.RetryDatastore(child),
  watching: (child) => new Watching(child),
  namespace: (child) => new core.NamespaceDatastore(child, '/ns'),
  mount: (child) => new core.NamespaceDatastore(new core.MountDatastore({ '/m': child }), '/m'),
  holder: undefined,
  guest: undefined,
}

export const LAYERS = Object.keys(WRAPPERS)
export const EVERYTHING = ['blobs', 'journal', 'indexes', 'cache', 'default expiry', 'compression', 'encryption']
export const isShared = (layer) => layer === 'holder' || layer === 'guest'

/**
 * A stack of these layers, top first. A guest's holder is another instance, which `holders` gets to open and to close.
 *
 * @param place - Has a `folder` for meeting places, and makes the `backEnd` of a name, on the same data each time.
 */
export function build(layers, place, holders = [], name = 'store') {
  const [layer, ...rest] = layers
  const child = (suffix = '') => build(rest, place, holders, name + suffix)
  if (layer === undefined) return place.backEnd(name)
  if (layer === 'mirror') return new core.MirrorDatastore([child('0'), child('1')])
  if (!isShared(layer)) return WRAPPERS[layer](child())
  const stack = child()
  const share = (role) => new SharedDatastore(`${place.folder}/${name}-${rest.length}`, () => stack, { role })
  if (layer === 'holder') return share('holder')
  holders.push(share('holder'))
  return share('guest')
}
