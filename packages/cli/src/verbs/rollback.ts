import { FinalityError, ReadOnlyError } from '#core'
import { findJournal } from '#shared/internal'
import { type JournalChoice, tellLeftOut } from '../change-source.js'
import { refuseGuest } from '../joined.js'
import type { Invocation } from '../invocation.js'

/** `cairnstore rollback` */
export async function rollback(
  run: Invocation,
  options: JournalChoice,
  directory: string,
  watermark: number,
): Promise<void> {
  const { signal } = run
  const [before, after] = await run.withStore(directory, async ({ store }) => {
    refuseGuest(store, directory, 'rollback')
    const { journal, readOnly, leftOut } = findJournal(store, directory, options.journal)
    if (readOnly) throw new ReadOnlyError(`The journal in ${directory} is read-only. Nothing was changed.`)
    tellLeftOut(run, leftOut)
    const head = await journal.head({ signal })
    if (run.dryRun) {
      const finalized = await journal.finalized({ signal })
      if (finalized === undefined || watermark >= finalized) return [head, head]
      throw new FinalityError(`Cannot roll back to ${watermark}: all up to watermark ${finalized} is final.`)
    }
    await journal.rollbackTo(watermark, {
      signal,
      onProgress: ({ done, total }) => run.progress.show({ label: 'rollback', done, total }),
    })
    await store.sync()
    return [head, await journal.head()]
  })

  const from = `from watermark ${before.watermark}`
  const done = run.dryRun ? `Would roll back ${from} to ${watermark}.` : `Rolled back ${from} to ${after.watermark}.`
  await run.result(after, watermark < before.watermark ? done : `Nothing to undo: the head is at ${before.watermark}.`)
}
