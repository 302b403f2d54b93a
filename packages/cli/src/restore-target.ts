import type { RestoreOptions } from '#backup'
import type { Datastore } from '#core'
import type { Invocation } from './invocation.js'
import { refuseGuest } from './joined.js'

/** Opens the store that a restore fills. Only one with a prefix may join a running app. */
export function withRestoreTarget<T>(
  run: Invocation,
  directory: string,
  { prefix, replace, dryRun }: RestoreOptions,
  fill: (store: Datastore) => Promise<T>,
): Promise<T> {
  if (prefix !== undefined || dryRun) return run.withStore(directory, ({ store }) => fill(store), { onlyReads: dryRun })
  return run.withStore(
    directory,
    ({ store }) => {
      refuseGuest(store, directory, 'restore')
      return fill(store)
    },
    { halfRestored: true, forRestore: replace },
  )
}
