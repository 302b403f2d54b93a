/**
 * A back end on LMDB. It needs the package `lmdb`.
 * @module cairnstore/lmdb
 */

import type { CheckedDatastore, GCDatastore, PersistentDatastore, ScrubbedDatastore } from '#core'
import { EmbeddedDatastore, type EmbeddedOptions } from '../embedded-datastore.js'
import { LMDB } from './engine.js'

export type { EmbeddedOptions }

/**
 * A store in an LMDB file, which any number of processes on one machine may open. Every read verifies a checksum of its
 * key and value.
 */
export class LmdbDatastore
  extends EmbeddedDatastore
  implements CheckedDatastore, ScrubbedDatastore, GCDatastore, PersistentDatastore
{
  /** @param directory - The store's folder. Nothing is read or created until the store is opened. */
  constructor(directory: string, options: EmbeddedOptions = {}) {
    super(LMDB, directory, options)
  }
}
