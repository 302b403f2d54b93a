// A wrapper overrides only what it cares about. Everything else, `gc` included, passes through it.

import { type ReadOptions, WrappingDatastore } from 'cairnstore'

/** Counts the calls to `get` that pass through it. */
export class CountingDatastore extends WrappingDatastore {
  reads = 0

  override get(key: string, options?: ReadOptions): Promise<Uint8Array | undefined> {
    this.reads++
    return super.get(key, options)
  }
}
