import {
  type BatchOptions,
  ConflictError,
  type Datastore,
  type Entry,
  FinalityError,
  InvalidArgumentError,
  LimitError,
  type Operation,
} from '#core'
import { getEntries, keysOf, upToDate, withDeadlines } from '#kit'
import type { Ledger } from './ledger.js'
import { HEAD_KEY, isDataKey } from './record-keys.js'
import { encodeRecord, putMark } from './records.js'
import type { Header, State } from './state.js'

/** The most that the old values of joined writes may come to. A delete is small, whatever it replaces. */
const MAX_JOINED_BYTES = 8 << 20
const KEYS_PER_READ = { first: 32, most: 256 }

/** A commit, with what a `BlockFollower` adds. */
export interface Commit {
  watermark: number
  id?: string | undefined
  /** The id that the head must have, unless there is no commit yet. Else `ConflictError`. */
  parent?: string | undefined
  /** Becomes final in the same batch. */
  finalize?: number | undefined
  /** Earlier rollbacks need no longer be told of. */
  forgetsRollbacks: boolean
}

/** Writes a batch that holds its record too. The caller has the turn. */
export function recordWrite(
  ledger: Ledger,
  operations: readonly Operation[],
  options: BatchOptions,
  isJoined: boolean,
): Promise<void> {
  return ledger.state.restoring || !operations.some(({ key }) => isDataKey(key))
    ? ledger.child.batch(operations, { ...options, signal: undefined })
    : record(ledger, ledger.state, ledger.nextHeader('write'), operations, options, isJoined)
}

/** The same for a commit. Resolves with the state that it led to. */
export async function recordCommit(
  ledger: Ledger,
  operations: readonly Operation[],
  commit: Commit,
  options: BatchOptions,
): Promise<State> {
  const state = ledger.wholeState()
  checkCommit(commit, state)
  const { watermark, id, parent, finalize = state.finalized } = commit
  const next = ledger.nextHeader('commit')
  const { position } = next
  const untold = commit.forgetsRollbacks ? undefined : state.untold
  await record(
    ledger,
    { ...state, finalized: Math.max(state.finalized, finalize), untold },
    { ...next, watermark, id, commit: position },
    [...operations, putMark({ watermark, position, id, parent })],
    options,
  )
  return ledger.state
}

async function record(
  ledger: Ledger,
  state: State,
  draft: Header,
  given: readonly Operation[],
  asked: BatchOptions,
  isJoined = false,
): Promise<void> {
  const { child } = ledger
  const { operations, options } = withDeadlines(child, given, asked)
  const data = operations.filter(({ key }) => isDataKey(key))
  // What is final is never undone, so a store that never commits never reads before it writes.
  const olds = draft.watermark > state.finalized ? await readOlds(child, keysOf(data), options, isJoined) : []
  const { header, puts } = encodeRecord(draft, data, olds, child.traits.maxValueBytes)
  await ledger.save({ ...state, head: header }, operations.concat(puts), options)
}

async function readOlds(
  child: Datastore,
  keys: string[],
  given: BatchOptions,
  isJoined: boolean,
): Promise<(Entry | undefined)[]> {
  const options = upToDate(given)
  if (!isJoined) return getEntries(child, keys, options)
  const olds: (Entry | undefined)[] = []
  for (
    let bytes = 0, count = KEYS_PER_READ.first;
    olds.length < keys.length;
    count = Math.min(4 * count, KEYS_PER_READ.most)
  ) {
    for (const old of await getEntries(child, keys.slice(olds.length, olds.length + count), options)) {
      olds.push(old)
      bytes += old?.value.length ?? 0
    }
    // No caller sees this, since the writes are then tried in halves.
    if (bytes > MAX_JOINED_BYTES) throw new LimitError('These writes replace too much to share a batch.')
  }
  return olds
}

function checkCommit({ watermark, parent }: Commit, { head, finalized }: State): void {
  if (parent !== undefined && head.watermark >= 0 && (head.id !== parent || head.watermark !== watermark - 1)) {
    throw new ConflictError(HEAD_KEY)
  }
  if (watermark <= head.watermark) {
    throw new InvalidArgumentError(
      `A commit must raise the watermark, and ${watermark} is not above the head's ${head.watermark}. ` +
        'Nothing was written. To replace commits, roll them back first.',
    )
  }
  if (watermark <= finalized) {
    throw new FinalityError(`Cannot commit at ${watermark}: all up to ${finalized} is final. Nothing was written.`)
  }
}
