// A third-party wrapper with several children: it spreads keys over them by a hash.

import { type BatchOptions, type Datastore, type Operation, UnsupportedError, WrappingDatastore } from 'cairnstore'
import { allFinished, declare, drive, forwardWrite, keysOf, mergeScans, preflight } from 'cairnstore/kit'

/** Keeps each key in one of its shards. Always give it the same shards in the same order: to change them, restore. */
export class ShardingDatastore extends WrappingDatastore {
  constructor(shards: readonly Datastore[]) {
    super(shards, { type: 'sharding' })
    declare(this, {
      link: (index) => ({ holds: (key) => this.#shardOf(key) === this.children[index] }),
      // A shard's records, such as a journal's, fit only a shard that holds the same keys.
      backupName: `sharding-${shards.length}`,
    })
    drive(this, {
      order: 'none',
      get: (key, options) => this.#shardOf(key).get(key, options),
      has: (key, options) => this.#shardOf(key).has(key, options),
      preflight: (operations, options) => {
        for (const [shard, share] of this.#split(operations, options)) preflight(shard, share, options)
      },
      write: async (operations, options, method) => {
        const shares = [...this.#split(operations, options)]
        if (shares.length > 1) for (const [shard, share] of shares) preflight(shard, share, options)
        await allFinished(shares.map(([shard, share]) => forwardWrite(shard, share, options, method)))
      },
      sync: async (options) => {
        await allFinished(this.children.map((shard) => shard.sync(options)))
      },
      scan: (range, options) =>
        mergeScans(
          this.children.map((shard) => shard.scan({ ...range, ordered: true }, options)),
          range,
        ),
    })
  }

  /** FNV-1a, with its high bits folded into the low ones, which it mixes poorly. */
  #shardOf(key: string): Datastore {
    let hash = 0x811c9dc5
    for (const byte of new TextEncoder().encode(key)) hash = Math.imul(hash ^ byte, 0x01000193)
    return this.children[((hash ^ (hash >>> 16)) >>> 0) % this.children.length] as Datastore
  }

  /** Each shard's share of a batch. One that only has an expectation gets an empty share. */
  #split(operations: readonly Operation[], { atomic, expect = [] }: BatchOptions): Map<Datastore, Operation[]> {
    const shares = new Map<Datastore, Operation[]>()
    for (const key of keysOf([...operations, ...expect])) shares.set(this.#shardOf(key), [])
    if (shares.size > 1 && (atomic || expect.length > 0)) {
      throw new UnsupportedError(`A batch with atomic or expect must lie in one shard, not in ${shares.size}.`)
    }
    for (const operation of operations) shares.get(this.#shardOf(operation.key))?.push(operation)
    return shares
  }
}
