import type { Datastore, JobOptions, JobResult } from '#core'
import { Findings, STEP_BYTES, type Slice, rangeOfSlice } from '#kit'
import { differences } from './differences.js'
import { examine } from './examination.js'
import { Healing } from './healing.js'
import type { Sides } from './sides.js'

/**
 * A slice of a mirror's scrub: each side's own scrub in turn, and then their comparison. It ends at the first trouble,
 * which only a whole scrub can judge, since that needs to know all of every side's damage at one time.
 *
 * A position is the number of the step, a colon, and that side's cursor or the last key compared.
 */
export async function survey(
  mirror: Datastore,
  sides: Sides,
  slice: Slice,
  options: JobOptions,
): Promise<Required<Pick<JobResult, 'findings' | 'notes'>> & { isTroubled: boolean }> {
  const result: Awaited<ReturnType<typeof survey>> = { findings: [], notes: [], isTroubled: true }
  if (sides.status.degraded) return result
  const first = Number.parseInt(slice.from ?? '0')
  const fromAt = (step: number): string | undefined => (step === first ? slice.from?.replace(/^\d+:/, '') : undefined)

  for (const [step, side] of sides.all.entries()) {
    if (step < first) continue
    const examined = await examine(side, { ...options, salvage: false, ...slice.handOn(fromAt(step)) })
    for (const each of examined.findings.filter(({ repaired }) => repaired)) {
      result.findings.push({ ...each, message: `${side.name}: ${each.message}` })
    }
    if (examined.overlaps([{}]) || examined.findings.some(({ repaired }) => !repaired)) return result
    result.notes.push(...examined.notes.map((note) => `${side.name}: ${note}`))
    if (examined.cursor === undefined) continue
    slice.stopAt(`${step}:${examined.cursor}`)
    return { ...result, isTroubled: false }
  }

  const step = sides.all.length
  const found = new Findings()
  const look = new Healing(mirror, sides, { suspects: () => false, salvage: false }, found, {
    ...options,
    dryRun: true,
  })
  const range = rangeOfSlice({ ...slice, from: fromAt(step) })
  for await (const { keys, done, failed, last, bytes } of differences(sides, sides.all, options, range, STEP_BYTES)) {
    await look.heal(keys)
    if (failed.size > 0 || found.toArray().length > 0 || sides.status.degraded) return result
    options.onProgress?.({ done })
    if (last !== undefined && (await slice.step(bytes, `${step}:${last}`))) break
  }
  return { ...result, isTroubled: false }
}
