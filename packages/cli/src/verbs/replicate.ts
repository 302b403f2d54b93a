import { isUrl } from '#config/internal'
import { CursorError, InvalidArgumentError } from '#core'
import type { Cursor } from '#journal'
import { quote } from '#kit'
import { type ChangeSource, replicate as follow } from '#replica'
import { type SourceOptions, withChangeSource } from '../change-source.js'
import { checkDifferent } from '../files/store-folders.js'
import type { Invocation } from '../invocation.js'
import { count } from '../terminal/amounts.js'

/** `cairnstore replicate` */
export async function replicate(
  run: Invocation,
  options: SourceOptions & { live?: boolean; replace?: boolean; ignoreDeadlines?: boolean },
  from: string,
  to: string,
): Promise<void> {
  const { live = false, replace = false, ignoreDeadlines } = options
  if (isUrl(to))
    throw new InvalidArgumentError('replicate takes the source first, and then the directory of the replica.')
  await checkDifferent(from, to)
  run.endless = live

  let reached: Cursor | undefined
  let without = ''
  const caughtUp = ({ watermark }: Cursor): string => `${to} equals the source${without} as of watermark ${watermark}.`
  const onCheckpoint = (cursor: Cursor): void => {
    if (live && cursor.token !== reached?.token) void run.result(cursor, caughtUp(cursor)).catch(() => {})
    reached = cursor
  }
  await withChangeSource(run, from, options, (source, leftOut) =>
    run.withStore(
      to,
      async ({ store }) => {
        if (leftOut.length > 0) without = `, without what is mounted at ${leftOut.map(quote).join(', ')},`
        await follow(withProgress(run, source), store, {
          live,
          replace,
          restart: replace,
          ignoreDeadlines,
          onCheckpoint,
          signal: run.signal,
        })
        await store.sync()
      },
      { readOnly: false },
    ),
  ).catch((cause: unknown) => {
    if (!(cause instanceof CursorError)) throw cause
    throw new CursorError(`${cause.message} To copy everything anew, run again with --replace.`, { cause })
  })
  if (reached) await run.result(reached, caughtUp(reached))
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
