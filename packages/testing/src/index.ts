/**
 * The conformance suite, fault injection and the crash harness, for authors of back ends and wrappers.
 * @module cairnstore/testing
 */

import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { backupChecks } from './backups.js'
import type { ConformanceCase, ConformanceSubject, Locate, TestFunction } from './conformance/subject.js'
import { listCases, registerCases } from './conformance/suite.js'

export * from './portable.js'
export { type CrashOptions, type CrashReport, crashTest } from './crash/crash-test.js'
export type { CrashPhase, CrashSubject } from './crash/protocol.js'

/** The conformance suite as a list, for running it without a test runner or for choosing among its cases. */
export function conformanceCases(subject: ConformanceSubject): ConformanceCase[] {
  const locate: Locate = async (_id, defer) => {
    const folder = await mkdtemp(join(tmpdir(), 'cairnstore-'))
    defer(() => rm(folder, { recursive: true, force: true }))
    return folder
  }
  return listCases(subject, locate, { backups: backupChecks })
}

/** Declares each case of the conformance suite as a test. */
export function testConformance(test: TestFunction, subject: ConformanceSubject): void {
  registerCases(test, conformanceCases(subject))
}
