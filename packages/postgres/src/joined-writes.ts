import type { CallOptions, Operation } from '#core'
import { GroupCommit, SplittingGroup } from '#kit'
import { NO_PRIVILEGE, stateOf, wasRolledBack } from './failures.js'

/** More than one, so that a write which waits for a row's lock does not hold up all others. */
const STATEMENTS_IN_FLIGHT = 4
/** The SQLSTATE class for a shortage of disk, memory or connections. */
const SHORTAGE = /^53/

export interface JoinedWrite extends CallOptions {
  operations: readonly Operation[]
}

/** Joins the writes that wait at one time into one statement, and so one commit. No two of them share a key. */
export function joinedWrites(write: (operations: readonly Operation[]) => Promise<void>): GroupCommit<JoinedWrite> {
  const operationsOf = (writes: JoinedWrite[]): Operation[] => writes.flatMap(({ operations }) => operations)

  const mayBeOneWrite = async (error: unknown, writes: JoinedWrite[], isPart: boolean): Promise<boolean> => {
    const state = stateOf(error)
    if (!wasRolledBack(error) || SHORTAGE.test(state ?? '')) return false
    // A delete on its own needs fewer rights than a write of no rows.
    if (isPart || (state === NO_PRIVILEGE && operationsOf(writes).some(({ type }) => type === 'delete'))) return true
    // The SQLSTATE does not say whether the whole table is locked or forbidden, or only one row. An empty write tells:
    // it fails in the same way only if the table is the cause.
    return write([]).then(
      () => true,
      (again) => stateOf(again) !== state,
    )
  }

  const send = (writes: JoinedWrite[]): Promise<void> => write(operationsOf(writes))
  return new GroupCommit(() => new SplittingGroup(send, mayBeOneWrite), STATEMENTS_IN_FLIGHT)
}
