import { realpath } from 'node:fs/promises'
import { dirname, resolve } from 'node:path'
import { isKuboRepo } from '../folders.js'
import type { Stack } from '../spec/stack-builder.js'
import { KuboLockDatastore } from './kubo-lock-datastore.js'

/** The stack, made to hold the lock of each Kubo repo that one of its back ends is a part of. */
export async function keepKuboOut({ store, paths }: Stack): Promise<Stack> {
  const parents = new Set<string>()
  for (const path of paths.values()) {
    // A repo's folder may be a link to another disk, and the path may be a link to a repo's folder. One that cannot
    // be followed is for its back end to report.
    const ways = await Promise.allSettled([realpath(dirname(resolve(path))), realpath(path).then(dirname)])
    for (const way of ways) if (way.status === 'fulfilled') parents.add(way.value)
  }
  for (const parent of parents) if (await isKuboRepo(parent)) store = new KuboLockDatastore(store, parent)
  return { store, paths }
}
