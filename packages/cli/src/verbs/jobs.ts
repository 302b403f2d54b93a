import prettyBytes from 'pretty-bytes'
import * as core from '#core'
import { messageOf } from '#kit'
import { FAILURE } from '../exit-status.js'
import type { Invocation } from '../invocation.js'
import { count } from '../terminal/amounts.js'
import { showFinding, showStores } from '../terminal/report.js'
import { asGuest, sharing } from '../joined.js'

interface JobFlags {
  salvage?: boolean
  full?: boolean
  prefix?: string
  rate?: number
  for?: number
  cursor?: string
}

type JobName = 'check' | 'scrub' | 'gc'
type JobVerb = (run: Invocation, options: JobFlags, directory: string) => Promise<number>

/** `cairnstore check` */
export const check = jobVerb('check')
/** `cairnstore scrub` */
export const scrub = jobVerb('scrub')
/** `cairnstore gc` */
export const gc = jobVerb('gc')

function jobVerb(name: JobName): JobVerb {
  return async (run, flags, directory) => {
    const { report, thrown } = await run.withStore(directory, ({ store }) => runJob(run, name, store, flags), {
      salvage: flags.salvage === true && !run.dryRun,
      halfRestored: true,
      onlyReads: run.dryRun || (name !== 'gc' && !flags.salvage),
    })
    const repaired = report.findings.filter((finding) => finding.repaired)
    const left = report.findings.filter((finding) => !finding.repaired)
    const lines = [...showStores(report, run.dryRun), ...repaired.map(showFinding)]
    const isWell = thrown.length === 0 && left.length === 0
    await run.result(report, isWell ? [...lines, summary(name, report, run.dryRun)] : lines)
    if (report.cursor !== undefined && !run.json) run.warn(`Not finished. To go on: --cursor ${report.cursor}`)
    if (isWell) return 0

    if (!run.json) for (const finding of left) run.warn(showFinding(finding))
    for (const error of thrown) run.warn(`cairnstore: ${name} failed: ${messageOf(error)}`)
    if (left.length > 0) {
      const isReadOnly = run.readOnly || run.unwritable
      const when = run.dryRun ? ', as this was a dry run' : isReadOnly ? ', as the store was opened read-only' : ''
      run.warn(`cairnstore: ${name} left ${count(left.length, 'finding')} unrepaired${when}.`)
      if (run.unwritable && !run.dryRun) run.warn(`It could not be opened for writing: ${messageOf(run.unwritable)}`)
    }
    return FAILURE
  }
}

async function runJob(
  run: Invocation,
  name: JobName,
  store: core.Datastore,
  { salvage, full, prefix, rate, for: maxMs, cursor }: JobFlags,
): Promise<{ report: core.Report; thrown: readonly unknown[] }> {
  const { signal, dryRun } = run
  const onProgress = ({ path, done, total }: core.Progress): void => {
    run.progress.show({ label: `${name} ${path}`, done, total })
  }
  const flags = { dryRun, salvage, full, prefix, maxBytesPerSecond: rate, maxMs, cursor, required: true }
  // The holder does not know that its guest is read-only.
  const guest = run.readOnly ? undefined : asGuest(store)
  try {
    // The holder's own report, whose paths do not begin with `shared`.
    const report = await (guest
      ? (await sharing()).ask<core.Report>(
          guest,
          'job',
          [name, flags],
          { signal },
          { writes: true, awaitsAbort: true, onProgress },
        )
      : core[name](store, { ...flags, signal, onProgress }))
    return { report, thrown: [] }
  } catch (error) {
    if (!(error instanceof core.MaintenanceError)) throw error
    const { report, errors } = error
    // After what the jobs threw comes an error for each store with damage left, which the findings say better.
    const damaged = new Set(dryRun ? [] : report.findings.filter((each) => !each.repaired).map(({ path }) => path))
    return { report, thrown: errors.slice(0, errors.length - damaged.size) }
  }
}

function summary(name: JobName, { ran, findings, freedBytes, cursor }: core.Report, dryRun: boolean): string {
  if (ran.length === 0) return `${name} ran on no store.`
  if (name === 'gc') return `gc ${dryRun ? 'would free' : 'freed'} ${prettyBytes(freedBytes)}.`
  if (findings.length > 0) return `${name} repaired ${count(findings.length, 'finding')}.`
  return `${name} found no damage${cursor === undefined ? '' : ' in this slice'}.`
}
