import prettyBytes from 'pretty-bytes'
import { type MigrateOptions, type MigrationPlan, migrateStore } from '#config/internal'
import type { Invocation } from '../invocation.js'
import { count, showTotals } from '../terminal/amounts.js'

type MigrateFlags = Pick<MigrateOptions, 'from' | 'keepOld' | 'appStopped' | 'ignoreDeadlines'>

/** `cairnstore migrate` */
export async function migrate(run: Invocation, flags: MigrateFlags, directory: string): Promise<void> {
  const { from, keepOld, appStopped, ignoreDeadlines } = flags
  const { signal, dryRun, types } = await run.stackOptions()
  let shown: readonly string[] = []
  const plan = await migrateStore(directory, {
    ...{ from, keepOld, appStopped, ignoreDeadlines, signal, dryRun, types },
    onPlan: (planned) => {
      if (dryRun || run.json) return
      shown = showPlan(planned)
      return run.result(planned, shown)
    },
    onProgress: ({ phase, entries, totalEntries }) => {
      run.progress.show({ label: phase, done: entries, total: totalEntries, detail: () => count(entries, 'key') })
    },
  })
  const done = plan.movesData ? `Migrated and verified ${showTotals(plan)}.` : 'Done. No data had to move.'
  await run.result(plan, [
    ...showPlan(plan).filter((line) => !shown.includes(line)),
    dryRun ? 'This was a dry run, so nothing was changed.' : done,
  ])
}

function showPlan(plan: MigrationPlan): string[] {
  return [
    ...plan.steps,
    ...plan.room.map(({ where, neededBytes, freeBytes }) => {
      const free = freeBytes === undefined ? '' : `, and has ${prettyBytes(freeBytes)} free`
      return `${where} needs about ${prettyBytes(neededBytes)}${free}.`
    }),
    ...plan.warnings,
    ...plan.leftBehind.map((name) => `Left behind, for you to delete: ${name}`),
  ]
}
