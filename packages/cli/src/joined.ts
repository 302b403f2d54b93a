// Where the command differs when it is the guest of another process.

import { isAbsolute, join } from 'node:path'
import { type BatchOptions, type CallOptions, type Datastore, LockedError, type Operation } from '#core'
import { declarationsOf, preflight } from '#kit'
import type { SharedDatastore } from '#shared'
import type { StoreInfo } from '#shared/internal'
import type { OpenStack } from '#config/internal'

/** Loaded only by the verbs that need it. */
export const sharing = (): Promise<typeof import('#shared/internal')> => import('#shared/internal')

/** The store as a guest, if it is one. */
export function asGuest(store: Datastore): SharedDatastore | undefined {
  return declarationsOf(store).remote && (store as SharedDatastore)
}

/** For a verb that would pull the data from under a running app. */
export function refuseGuest(store: Datastore, directory: string, verb: string): void {
  if (!asGuest(store)) return
  throw new LockedError(
    `${directory} is in use, and ${verb} is not safe beside a running app. Stop the app first, and any backup --follow. Nothing was changed.`,
  )
}

/** Rejects with what the stack would refuse this write with. */
export async function checkWrite(store: Datastore, operations: Operation[], options: BatchOptions = {}): Promise<void> {
  const guest = asGuest(store)
  if (!guest) return preflight(store, operations, options)
  const { ask, sentOptions } = await sharing()
  await ask(guest, 'preflight', [operations, sentOptions(options)], options)
}

export async function describeStack(
  { store, paths }: OpenStack,
  directory: string,
  options: CallOptions & { measure: boolean },
): Promise<StoreInfo> {
  const guest = asGuest(store)
  const fromHere = (node: StoreInfo): StoreInfo => ({
    ...node,
    location: node.location === undefined || isAbsolute(node.location) ? node.location : join(directory, node.location),
    children: node.children.map(fromHere),
  })
  const { ask, describe, locations } = await sharing()
  for (const [each, path] of paths) locations.set(each, path)
  return guest ? fromHere(await ask(guest, 'describe', [options.measure], options)) : describe(store, options)
}
