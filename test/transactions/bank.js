import { join } from 'node:path'
import { CacheDatastore, ChecksumDatastore, MeasureDatastore, MountDatastore } from 'cairnstore'
import { LevelDatastore } from 'cairnstore/level'

export const ACCOUNTS = 20
export const TOTAL = 100 * ACCOUNTS

export function stackIn(folder) {
  const mount = new MountDatastore({
    '/bank': new ChecksumDatastore(new LevelDatastore(join(folder, 'bank'))),
    '/': new LevelDatastore(join(folder, 'rest')),
  })
  return new MeasureDatastore(new CacheDatastore(mount, { maxBytes: 1e6 }))
}

/** Read key by key, so that a view which is not one instant would show. */
export async function balances(store) {
  const found = []
  for (let account = 0; account < ACCOUNTS; account++) {
    found.push(Number(Buffer.from(await store.get(`/bank/${account}`))))
  }
  return found
}
