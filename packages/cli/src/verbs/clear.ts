import { type Datastore, InvalidArgumentError, clear as clearKeys } from '#core'
import type { Invocation } from '../invocation.js'
import { count } from '../terminal/amounts.js'
import { checkWrite } from '../joined.js'
import { pointToParts } from '../key-parts.js'

/** `cairnstore clear` */
export async function clear(run: Invocation, { prefix }: { prefix: string }, directory: string): Promise<void> {
  // An empty prefix is what a script passes when its variable is not set.
  if (prefix === '') throw new InvalidArgumentError('--prefix is empty. To delete every key, give --prefix /.')
  const { signal } = run
  const deleted = await run.withStore(directory, async ({ store }) => {
    const done = await (run.dryRun ? countKeys(store, prefix, signal) : clearKeys(store, { prefix, signal }))
    if (!run.dryRun) await store.sync()
    if (done === 0) await pointToParts(run, store, prefix, 'prefix')
    return done
  })
  await run.result(deleted, `${run.dryRun ? 'Would delete' : 'Deleted'} ${count(deleted, 'key')}.`)
}

async function countKeys(store: Datastore, prefix: string, signal: AbortSignal): Promise<number> {
  let found = 0
  for await (const key of store.queryKeys({ prefix, ordered: false }, { signal, withBlobs: true })) {
    await checkWrite(store, [{ type: 'delete', key }])
    found++
  }
  return found
}
