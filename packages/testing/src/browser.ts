import type { ConformanceCase, ConformanceSubject, TestFunction } from './conformance/subject.js'
import { listCases, registerCases } from './conformance/suite.js'

export * from './portable.js'

/** The conformance suite as a list, for running it without a test runner or for choosing among its cases. */
export function conformanceCases(subject: ConformanceSubject): ConformanceCase[] {
  return listCases(subject, (id) => `cairnstore-${id}`)
}

/** Declares each case of the conformance suite as a test. */
export function testConformance(test: TestFunction, subject: ConformanceSubject): void {
  registerCases(test, conformanceCases(subject))
}
