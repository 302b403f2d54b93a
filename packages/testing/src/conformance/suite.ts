import { InvalidArgumentError } from '#core'
import { checkCount, checkObject, checkType, invalid } from '#kit'
import { batchChecks } from './cases/batches.js'
import { callOrderChecks } from './cases/call-order.js'
import { deadlineChecks } from './cases/deadlines.js'
import { expectChecks } from './cases/expect.js'
import { instanceChecks } from './cases/instances.js'
import { jobChecks } from './cases/jobs.js'
import { keyChecks } from './cases/keys.js'
import { lifecycleChecks } from './cases/lifecycle.js'
import { modelChecks } from './cases/model.js'
import { optionChecks } from './cases/options.js'
import { queryChecks } from './cases/queries.js'
import { snapshotChecks } from './cases/snapshots.js'
import { transactionChecks } from './cases/transactions.js'
import { valueChecks } from './cases/values.js'
import { wrapperChecks } from './cases/wrapper.js'
import type { ConformanceCase, ConformanceSubject, Locate, TestFunction } from './subject.js'
import { type Check, Trial } from './trial.js'

const TOPICS: Record<string, Check[]> = {
  keys: keyChecks,
  values: valueChecks,
  batches: batchChecks,
  queries: queryChecks,
  'call order': callOrderChecks,
  options: optionChecks,
  lifecycle: lifecycleChecks,
  expect: expectChecks,
  transactions: transactionChecks,
  snapshots: snapshotChecks,
  deadlines: deadlineChecks,
  'two instances': instanceChecks,
  jobs: jobChecks,
  model: modelChecks,
}

export function listCases(subject: ConformanceSubject, locate: Locate, more?: typeof TOPICS): ConformanceCase[] {
  checkSubject(subject)
  const topics = { ...TOPICS, ...more, ...(subject.wrap && { wrapper: wrapperChecks }) }
  const fits = (check: Check): boolean => (subject.readOnly ? !!check.fits : check.fits !== 'read-only stores')
  return Object.entries(topics).flatMap(([topic, checks]) =>
    checks.filter(fits).map((check) => ({
      name: `${topic}: ${check.name}`,
      applies: () => new Trial(subject, check, locate).applies(),
      async run() {
        const skipped = await new Trial(subject, check, locate).run()
        return skipped ? { skipped } : {}
      },
    })),
  )
}

export function registerCases(test: TestFunction, cases: readonly ConformanceCase[]): void {
  if (typeof test !== 'function') throw invalid('test', "your test runner's test or it", test)
  for (const each of cases) {
    // A rest parameter, since some runners take a named one for a `done` callback.
    test(each.name, async (...given: ({ skip?(reason: string): void } | undefined)[]) => {
      const { skipped } = await each.run()
      if (skipped) given[0]?.skip?.(skipped)
    })
  }
}

function checkSubject(subject: ConformanceSubject): void {
  checkObject('The subject', subject)
  const { create, wrap, readOnly, seed, scale = 1 } = subject as Record<keyof ConformanceSubject, unknown>
  if (typeof create !== 'function') throw invalid('create', 'a function', create)
  checkType('wrap', wrap, 'function')
  checkType('readOnly', readOnly, 'boolean')
  checkCount('seed', seed as number | undefined)
  if (!Number.isFinite(scale) || (scale as number) <= 0) throw invalid('scale', 'a number above 0', scale)
  if (readOnly && !wrap) throw new InvalidArgumentError('readOnly needs wrap: the suite writes to the wrapped store.')
}
