import { isUrl } from '#config/internal'
import { CursorError, type Datastore, InvalidArgumentError } from '#core'
import type { Cursor } from '#journal'
import { RECORDS_PREFIX, quote } from '#kit'
import { type ChangeSource, replicate as follow } from '#replica'
import { type SourceOptions, withChangeSource } from '../change-source.js'
import { checkDifferent } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { count } from '../terminal/amounts.js'

/** `cairnstore replicate` */
export async function replicate(
  run: Invocation,
  options: SourceOptions & { live?: boolean; replace?: boolean },
  from: string,
  to: string,
): Promise<void> {
  const { live = false, replace = false } = options
  if (isUrl(to))
    throw new InvalidArgumentError('replicate takes the source first, and then the directory of the replica.')
  await checkDifferent(from, to)
  run.endless = live

  let reached: Cursor | undefined
  const onCheckpoint = (cursor: Cursor): void => {
    if (live && cursor.token !== reached?.token) void run.result(cursor, caughtUp(to, cursor)).catch(() => {})
    reached = cursor
  }
  await withChangeSource(run, from, options, (source) =>
    run.withStore(
      to,
      async ({ store }) => {
        if (!replace) await checkReplicaOrEmpty(store, to, run.signal)
        await follow(withProgress(run, source), store, { live, restart: replace, onCheckpoint, signal: run.signal })
        await store.sync()
      },
      { readOnly: false },
    ),
  ).catch((cause: unknown) => {
    if (!(cause instanceof CursorError)) throw cause
    throw new CursorError(`${cause.message} To copy everything anew, run again with --replace.`, { cause })
  })
  if (reached) await run.result(reached, caughtUp(to, reached))
}

function caughtUp(directory: string, { watermark }: Cursor): string {
  return `${directory} equals the source as of watermark ${watermark}.`
}

/** A first run deletes all that the target holds, which a mistyped directory must not bring about. */
async function checkReplicaOrEmpty(store: Datastore, directory: string, signal: AbortSignal): Promise<void> {
  if (await store.has(`${RECORDS_PREFIX}/replica`, { signal })) return
  const [key] = await store.queryKeys({ limit: 1, ordered: false }, { signal }).toArray()
  if (key === undefined) return
  throw new InvalidArgumentError(
    `${directory} is no replica, and is not empty: it holds ${quote(key)}. To delete all that it holds, pass --replace.`,
  )
}

function withProgress(run: Invocation, source: ChangeSource): ChangeSource {
  let done = 0
  return {
    async *changes(options) {
      for await (const message of source.changes(options)) {
        yield message
        if (message.kind === 'checkpoint') continue
        done += message.changes.length
        run.progress.show({ label: 'replicate', done, detail: () => count(done, 'change') })
      }
    },
  }
}
