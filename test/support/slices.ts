import { MaintenanceError } from 'cairnstore'

/** So short that a slice is one step. */
export const ONE_STEP = 1e-9

/** The report, also of a job that left damage. */
export const reportOf = (job) =>
  job.catch((error) => (error instanceof MaintenanceError ? error.report : Promise.reject(error)))

/** Runs a job to its end, a step at a time. `between` gets the number of slices so far. */
export async function inSlices(job, store, options = {}, between = async (_count) => {}) {
  const reports = []
  for (let cursor; ; await between(reports.length)) {
    reports.push(await reportOf(job(store, { maxMs: ONE_STEP, ...options, cursor })))
    cursor = reports.at(-1).cursor
    if (cursor === undefined) return { reports, findings: reports.flatMap(({ findings }) => findings) }
    if (reports.length > 5000) throw new Error('The slices make no progress.')
  }
}
