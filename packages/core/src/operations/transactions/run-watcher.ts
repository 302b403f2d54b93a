import { abortable, onAbort } from '../../async/abort.js'
import type { Awaitable } from '../../async/promises.js'
import { sleep } from '../../async/sleep.js'
import type { Datastore, ReadOptions } from '../../contract/datastore.js'
import { ConflictError, IOError, ReadOnlyError, UnsupportedError } from '../../contract/errors.js'
import { normalizeKey } from '../../contract/keys.js'
import { quote } from '../../contract/messages.js'
import { upToDate } from '../../contract/writes.js'
import { memberOf } from '../../runtime/stack/member.js'
import { Wait } from '../../runtime/watching/wait.js'
import { snapshot } from '../snapshots/snapshot.js'
import { confirm } from './confirm.js'
import { PendingWrites } from './pending-writes.js'
import type { FullTransaction } from './transaction-types.js'

type Fn<T> = (tx: FullTransaction) => Awaitable<T>

/** A result, and the read set that it came from. */
interface Run<T> {
  result: T
  pending: PendingWrites
}

/** How long a watcher retries an unreachable store, as in a takeover or while a server restarts. */
const PATIENCE_MS = 30_000
const MAX_PAUSE_MS = 250

/** `watch` on bytes. Between two results it holds nothing in the store, so a consumer that is slow or gone costs nothing. */
export async function* runWatcher<T>(
  store: Datastore,
  fn: Fn<T>,
  options: ReadOptions,
  pollMs: number,
): AsyncGenerator<T, void> {
  for (;;) {
    const { result, pending } = await runPatiently(store, fn, options)
    yield result
    while (await waitIfUnchanged(store, pending, options, pollMs));
  }
}

/** Repeats a run's reads. If nothing has changed, it waits until something may have, and returns true. */
async function waitIfUnchanged(
  store: Datastore,
  pending: PendingWrites,
  options: ReadOptions,
  pollMs: number,
): Promise<boolean> {
  const { lifecycle } = memberOf(store)
  const watcher = new Wait(pollMs)
  const wake = (): void => watcher.wake()
  const stopListening = onAbort(options.signal, wake)
  lifecycle?.closers.add(wake)
  try {
    lifecycle?.checkOpen()
    await pending.checkIn(store, { ...options, uncached: true, watcher })
    // If some reads never reached a back end with `watcher`, a wrapper answered them itself or dropped the option. No
    // write would wake us for those, so poll.
    const reads = (await pending.expectations()).length + pending.ranges().length + pending.hidden().length
    if (watcher.noted < reads) watcher.wake(Date.now() + pollMs)
    await watcher.woken
    return !options.signal?.aborted
  } catch {
    // Run the function again. If the error was not a conflict, that run meets it too, and reports it.
    return false
  } finally {
    wake()
    stopListening()
    lifecycle?.closers.delete(wake)
  }
}

async function runPatiently<T>(store: Datastore, fn: Fn<T>, options: ReadOptions): Promise<Run<T>> {
  const { lifecycle } = memberOf(store)
  for (let tries = 0, hasConflicted = false, failedAt: number | undefined; ; tries++) {
    options.signal?.throwIfAborted()
    if (lifecycle?.wanted === 'closed') throw lifecycle.closedError()
    try {
      // Busy writers could make every live run conflict, so after the first conflict it runs in a snapshot.
      const run: Run<T> | undefined = await (hasConflicted ? runInSnapshot : runLive)(store, fn, options)
      if (run) return run
      hasConflicted = true
    } catch (error) {
      if (!(error instanceof IOError && error.transient)) throw error
      if (performance.now() - (failedAt ??= performance.now()) > PATIENCE_MS) throw error
    }
    if (tries > 0) await sleep(Math.min(2 ** tries, MAX_PAUSE_MS) * Math.random(), options.signal)
  }
}

/** Runs the function on the live store. Returns `undefined` if its reads were not true at one instant. */
async function runLive<T>(store: Datastore, fn: Fn<T>, options: ReadOptions): Promise<Run<T> | undefined> {
  const pending = new PendingWrites(store, options)
  const [outcome] = await Promise.allSettled([call(fn, pending, options)])
  options.signal?.throwIfAborted()
  try {
    await confirm(store, pending, upToDate(options))
  } catch (error) {
    if (error instanceof ConflictError) return undefined
    throw error
  }
  if (outcome.status === 'rejected') throw outcome.reason
  return outcome.value
}

async function runInSnapshot<T>(store: Datastore, fn: Fn<T>, options: ReadOptions): Promise<Run<T> | undefined> {
  const view = await snapshot(store, options).catch((error: unknown) => {
    if (!(error instanceof UnsupportedError)) throw error
  })
  if (!view) return runLive(store, fn, options)
  return call(fn, new PendingWrites(view, options), options).finally(() => view.close())
}

async function call<T>(fn: Fn<T>, pending: PendingWrites, { signal }: ReadOptions): Promise<Run<T>> {
  pending.tx.put = pending.tx.delete = refuseWrite
  try {
    return { result: await abortable((async () => fn(pending.tx))(), signal), pending }
  } finally {
    pending.end()
  }
}

function refuseWrite(given: string): never {
  const key = normalizeKey(given)
  throw new ReadOnlyError(
    `The function of a watcher only reads, so it cannot write ${quote(key)}. Nothing was written. Write in the loop that ` +
      'takes its results.',
    { key },
  )
}
