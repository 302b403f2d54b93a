// The shared package is loaded only where a folder is shared, or is to be.

import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { type Datastore, IOError, type OpenOptions } from '#core'
import type { SharedDatastore, SharedOptions } from '#shared'
import type { Stack } from './spec/stack-builder.js'

/** The stack as a shared store, which is not yet open. */
export async function share(
  directory: string,
  { store, paths }: Stack,
  options: SharedOptions,
  { isCommand, standsIn }: { isCommand?: boolean | undefined; standsIn?: boolean | undefined },
): Promise<SharedDatastore> {
  const [{ SharedDatastore }, { forCommand, locations }] = await Promise.all([
    import('#shared'),
    import('#shared/internal'),
  ])
  for (const [each, path] of paths) locations.set(each, path)
  const shared = new SharedDatastore(directory, () => store, options)
  return isCommand ? forCommand(shared, standsIn) : shared
}

/**
 * An open guest of the process that holds the folder's stack, if one does. It reads no spec, since the holder may have
 * types that we lack, or may have built its stack in code.
 */
export async function holderIn(directory: string, options: OpenOptions): Promise<Datastore | undefined> {
  if (!existsSync(join(directory, '.cairnstore-shared'))) return undefined
  const guest = (await import('#shared/internal')).guestOf(directory)
  try {
    await guest.open(options)
    return guest
  } catch (error) {
    if (error instanceof IOError && error.transient) return undefined
    throw error
  }
}
