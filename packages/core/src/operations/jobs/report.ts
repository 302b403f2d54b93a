import type { Finding, Report } from '../../contract/capabilities.js'
import { CorruptError, MaintenanceError } from '../../contract/errors.js'
import { messageOf, quote } from '../../contract/messages.js'
import { describeKeys } from '../../contract/ranges.js'
import type { Outcome } from '../../runtime/lock/job.js'
import { findingAtTop } from '../../runtime/stack/locate.js'
import type { Member } from '../../runtime/stack/member.js'
import type { Routes } from '../../runtime/stack/routes.js'

/** What one store's job adds to a report. */
interface Share {
  member: Member
  ms: number
  freedBytes: number
  /** The job threw, or left damage. */
  failed: boolean
  hasRepaired: boolean
}

const PROBLEMS_IN_MESSAGE = 5

/** Gathers the outcomes of one run of a helper. */
export class ReportBuilder {
  readonly report: Report = { ran: [], skipped: [], findings: [], freedBytes: 0 }
  readonly shares: Share[] = []
  readonly #stack: ReadonlyMap<Member, Routes>
  readonly #isPaced: boolean
  readonly #done = new Set<Member>()
  readonly #thrown: { path: string; error: unknown }[] = []

  /** @param isPaced - A job may give way and go on, and is still listed once. */
  constructor(stack: ReadonlyMap<Member, Routes>, isPaced: boolean) {
    this.#stack = stack
    this.#isPaced = isPaced
  }

  /** Whether the store's job has run, be it at a parent's request. */
  hasRun(member: Member): boolean {
    return this.#done.has(member)
  }

  add(path: string, outcome: Outcome): void {
    const { findings, freedBytes } = this.report
    const before = findings.length
    this.#include(outcome, true, true)
    if (outcome.failure) {
      const { error } = outcome.failure
      // A nested helper's damage is among the findings already.
      const errors = error instanceof MaintenanceError ? error.errors.filter((each) => !isDamage(each, error)) : [error]
      for (const each of errors) this.#thrown.push({ path, error: each })
      if (errors.length === 0 && findings.slice(before).every(isRepaired)) this.#thrown.push({ path, error })
    }
    this.shares.push({
      member: outcome.member,
      ms: outcome.ms,
      freedBytes: this.report.freedBytes - freedBytes,
      failed: outcome.failure !== undefined || !findings.slice(before).every(isRepaired),
      hasRepaired: findings.slice(before).some(isRepaired),
    })
  }

  /** The report, unless a job threw or, outside a dry run, damage is left. */
  finish(name: string, dryRun: boolean): Report {
    const left = dryRun ? [] : this.report.findings.filter((finding) => !finding.repaired)
    if (this.#thrown.length === 0 && left.length === 0) return this.report

    const errors = this.#thrown.map(({ error }) => error)
    const paths = new Set<string>()
    for (const finding of left) {
      if (paths.has(finding.path)) continue
      paths.add(finding.path)
      errors.push(new CorruptError(describe(finding), { key: finding.key, range: finding.range }))
    }
    const problems = [...this.#thrown.map(({ path, error }) => `${path}: ${messageOf(error)}`), ...left.map(describe)]
    const more = problems.splice(PROBLEMS_IN_MESSAGE).length
    if (more > 0) problems.push(`... and ${more} more, in the report.`)
    throw new MaintenanceError(`${name} failed. ${problems.join('\n')}`, this.report, errors)
  }

  /**
   * Adds a job's outcome. If the job ran its children's jobs, the `findings` and `freedBytes` that it returns replace
   * theirs. Where it returns none, theirs count.
   */
  #include(outcome: Outcome, countFindings: boolean, countFreed: boolean): void {
    const { member, ms, result, beneath } = outcome
    const routes = this.#stack.get(member)
    if (!routes) return
    const { report } = this
    this.#done.add(member)
    const thrown = outcome.failure?.error
    const inner = member.declared.remote && (thrown instanceof MaintenanceError ? thrown.report : result.report)
    if (inner) {
      const below = <T extends { path: string }>(each: T): T => ({ ...each, path: `${routes[0].path} > ${each.path}` })
      for (const each of inner.ran) this.#list(below(each))
      report.skipped.push(...inner.skipped.map(below))
      for (const each of countFindings ? inner.findings : [])
        report.findings.push(below({ ...findingAtTop(routes, each), path: each.path }))
      if (countFreed) report.freedBytes += inner.freedBytes
      return
    }
    this.#list({ path: routes[0].path, type: member.store.traits.type, ms, result })
    if (countFindings) this.#addFindings(routes, outcome)
    if (countFreed) report.freedBytes += result.freedBytes ?? 0
    for (const each of beneath) {
      this.#include(each, countFindings && !result.findings, countFreed && result.freedBytes === undefined)
    }
  }

  #list(run: Report['ran'][number]): void {
    const earlier = this.#isPaced ? this.report.ran.find(({ path }) => path === run.path) : undefined
    if (!earlier) return void this.report.ran.push(run)
    const [a, b] = [earlier.result, run.result]
    earlier.ms += run.ms
    earlier.result = {
      ...((a.findings ?? b.findings) && { findings: [a.findings ?? [], b.findings ?? []].flat() }),
      ...((a.freedBytes ?? b.freedBytes) !== undefined && { freedBytes: (a.freedBytes ?? 0) + (b.freedBytes ?? 0) }),
      ...((a.notes ?? b.notes) && { notes: [...new Set([a.notes ?? [], b.notes ?? []].flat())] }),
    }
  }

  /** A finding that a job hands on from a job beneath is still spelled as the store that made it spells it. */
  #addFindings(routes: Routes, { result, beneath }: Outcome): void {
    const finders = findersOf(beneath, new Map())
    for (const finding of result.findings ?? []) {
      const original = originals.get(finding) ?? finding
      const finder = finders.get(original)
      const below = finder && this.#stack.get(finder)
      const spelled = below
        ? findingAtTop(below, { ...original, repaired: finding.repaired })
        : findingAtTop(routes, finding)
      originals.set(spelled, below ? original : finding)
      this.report.findings.push(spelled)
    }
  }
}

/** For each finding in a report, the one that a job returned. */
const originals = new WeakMap<Finding, Finding>()

/** For each finding of these jobs and of those beneath, the lowest store that returned it. */
function findersOf(outcomes: readonly Outcome[], finders: Map<Finding, Member>): Map<Finding, Member> {
  for (const { member, result, beneath } of outcomes) {
    for (const finding of result.findings ?? []) finders.set(finding, member)
    findersOf(beneath, finders)
  }
  return finders
}

/** Whether one of a helper's errors stands for a finding, as against one that a job threw. */
function isDamage(error: unknown, { report }: MaintenanceError): boolean {
  return error instanceof CorruptError && report.findings.some((each) => describe(each) === error.message)
}

function isRepaired(finding: Finding): boolean {
  return finding.repaired
}

/** Adds the finding's keys as the caller spells them, unless its message has them so already. */
function describe({ path, message, key, range }: Finding & { path: string }): string {
  const where = key === undefined ? range && describeKeys(range) : `(key ${quote(key)})`
  return `${path}: ${message}${!where || message.includes(key === undefined ? where : quote(key)) ? '' : ` ${where}`}`
}
