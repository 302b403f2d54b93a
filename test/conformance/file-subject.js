// A back end that rewrites one file, with the fault that the query of this module's URL names.

import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { deserialize, serialize } from 'node:v8'
import { MapDatastore } from './map-datastore.js'

const fault = new URL(import.meta.url).search.slice(1)

class FileDatastore extends MapDatastore {
  constructor(location) {
    super({ durable: fault !== 'not-durable' })
    this.file = join(location, 'data')
  }

  _open() {
    if (!existsSync(this.file)) return
    if (fault === 'dies') process.exit(7)
    this.map = deserialize(readFileSync(this.file))
    if (fault === 'hangs') return setTimeout(2 ** 30)
  }

  async _batch(operations) {
    // Each of these two stops for good half-way, so the kill finds it there.
    if (fault === 'halves' && operations.length > 1 && operations[0].type === 'put' && operations[1].type === 'put') {
      this.#save(operations.slice(0, 1))
      await setTimeout(2 ** 30)
    }
    if (fault === 'tears' && operations[0].type === 'put') {
      this.#save([{ ...operations[0], value: operations[0].value.subarray(0, -1) }])
      await setTimeout(2 ** 30)
    }
    if (fault === 'buffers') super._batch(operations)
    else this.#save(operations)
  }

  _sync() {}

  async gc() {
    this.#save([])
  }

  #save(operations) {
    super._batch(operations)
    writeFileSync(`${this.file}.new`, serialize(this.map))
    renameSync(`${this.file}.new`, this.file)
  }
}

export const create = (location) => new FileDatastore(location)
