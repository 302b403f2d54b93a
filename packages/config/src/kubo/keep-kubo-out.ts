import { realpath } from 'node:fs/promises'
import { dirname, resolve } from 'node:path'
import type { Datastore } from '#core'
import { declare, routesOf } from '#kit'
import { isKuboRepo } from '../folders.js'
import type { Stack } from '../spec/stack-builder.js'
import { KuboLockDatastore } from './kubo-lock-datastore.js'

/** The stack, made to hold the lock of each Kubo repo that one of its back ends is a part of. Those get no layout record. */
export async function keepKuboOut({ store, paths }: Stack): Promise<Stack> {
  const repos = new Set<string>()
  for (const [part, path] of paths) {
    // A repo's folder may be a link to another disk, and the path may be a link to a repo's folder. One that cannot
    // be followed is for its back end to report.
    const ways = await Promise.allSettled([realpath(dirname(resolve(path))), realpath(path).then(dirname)])
    for (const way of ways) {
      if (way.status !== 'fulfilled' || !(await isKuboRepo(way.value))) continue
      repos.add(way.value)
      declareForeign(part)
    }
  }
  for (const repo of repos) store = new KuboLockDatastore(store, repo)
  return { store, paths }
}

export function declareForeign(stack: Datastore): void {
  for (const { store, isBackEnd } of routesOf(stack)) if (isBackEnd) declare(store, { foreign: true })
}
