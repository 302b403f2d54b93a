import type { BackupSummary, ProgressOptions } from '#backup'
import type { Invocation } from '../invocation.js'
import { count, showTotals } from './amounts.js'

export function showSummary({ deleted, unchanged, ...totals }: BackupSummary): string {
  return showTotals(totals) + (deleted === undefined ? '' : `; ${deleted} deleted, ${unchanged} unchanged`)
}

/** What a restore with a prefix did, or would do. */
export function showPutBack({ dryRun }: Invocation, { entries, deleted = 0, unchanged }: BackupSummary): string {
  const [put, remove] = dryRun ? ['Would put back', 'delete'] : ['Put back', 'deleted']
  return `${put} ${count(entries, 'key')} and ${remove} ${deleted}; ${unchanged} unchanged.`
}

export function reporting(run: Invocation): ProgressOptions {
  return {
    signal: run.signal,
    onProgress: ({ phase, totalBytes, ...totals }) => {
      run.progress.show({ label: phase, done: totals.bytes, total: totalBytes, detail: () => showSummary(totals) })
    },
  }
}
