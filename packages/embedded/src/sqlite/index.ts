/**
 * A back end on SQLite. It uses `node:sqlite` where Node has it, and needs the package `better-sqlite3` elsewhere.
 * @module cairnstore/sqlite
 */

import type { CheckedDatastore, GCDatastore, PersistentDatastore, ScrubbedDatastore } from '#core'
import { EmbeddedDatastore, type EmbeddedOptions } from '../embedded-datastore.js'
import { SQLITE } from './engine.js'

export type { EmbeddedOptions }

/**
 * A store in a SQLite file, which any number of processes on one machine may open. Every read verifies a checksum of
 * its key and value.
 */
export class SqliteDatastore
  extends EmbeddedDatastore
  implements CheckedDatastore, ScrubbedDatastore, GCDatastore, PersistentDatastore
{
  /** @param directory - The store's folder. Nothing is read or created until the store is opened. */
  constructor(directory: string, options: EmbeddedOptions = {}) {
    super(SQLITE, directory, options)
  }
}
