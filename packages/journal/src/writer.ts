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
import { getEntries, keysOf, stackOf, upToDate, withDeadlines, withoutConditions } from '#kit'
import type { Ledger } from './ledger.js'
import { HEAD_KEY, isDataKey } from './record-keys.js'
import { encodeRecord, putMark } from './records.js'
import type { Header, State } from './state.js'

/** The most that the old values of joined writes may come to. A delete is small, whatever it replaces. */
const MAX_JOINED_BYTES = 8 << 20
const KEYS_PER_READ = { first: 32, most: 256 }

/** What a `BlockFollower` adds to a commit. */
export interface BlockFacts {
  /** What the head must be, unless there is no commit yet. Else `ConflictError`. */
  follows: { watermark: number; id: string }
  /** The hash of the block before the commit's own. */
  parent: string
  /** Becomes final in the same batch. */
  finalize: number
  /** The head from before the reads that the commit's conditions stand for. */
  readAt: Header
}

interface Commit {
  watermark: number
  id: string | undefined
  block: BlockFacts | undefined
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
    : record(ledger, ledger.state, ledger.nextHeader('write'), operations, options, { isJoined })
}

/** Like `recordWrite`, for a commit. Resolves with the new state. */
export async function recordCommit(
  ledger: Ledger,
  operations: readonly Operation[],
  commit: Commit,
  options: BatchOptions,
): Promise<State> {
  const state = ledger.wholeState()
  checkCommit(commit, state)
  const { watermark, id, block } = commit
  const { parent, finalize = state.finalized, readAt } = block ?? {}
  const next = ledger.nextHeader('commit')
  const { position } = next
  const untold = commit.forgetsRollbacks ? undefined : state.untold
  await record(
    ledger,
    { ...state, finalized: Math.max(state.finalized, finalize), untold },
    { ...next, watermark, id, commit: position },
    [...operations, putMark({ watermark, position, id, parent })],
    options,
    // Every write moves the head, so if that has stood still, only time can have changed what was read.
    { isConfirmed: readAt === state.head && !stackOf(ledger.child).expires },
  )
  return ledger.state
}

async function record(
  ledger: Ledger,
  state: State,
  draft: Header,
  given: readonly Operation[],
  asked: BatchOptions,
  { isJoined = false, isConfirmed = false },
): Promise<void> {
  const { child } = ledger
  const { operations, options } = withDeadlines(child, given, asked)
  const data = operations.filter(({ key }) => isDataKey(key))
  // What is final is never undone, so a store that never commits never reads before it writes.
  const olds = draft.watermark > state.finalized ? await oldsOf(child, keysOf(data), options, isJoined) : []
  const { header, puts } = encodeRecord(draft, data, olds, child.traits.maxValueBytes)
  const passed = isConfirmed ? withoutConditions(options) : options
  await ledger.save({ ...state, head: header }, operations.concat(puts), passed)
}

/**
 * The old values of the keys. A key in the batch's `expect` need not be read: it has the expected value, or nothing is
 * written. With expiry every key is read, since `expect` does not give the deadline.
 */
async function oldsOf(
  child: Datastore,
  keys: string[],
  options: BatchOptions,
  isJoined: boolean,
): Promise<(Entry | undefined)[]> {
  if (!options.expect || stackOf(child).expires) return readOlds(child, keys, options, isJoined)
  const expected = new Map(options.expect.map(({ key, value }) => [key, value && { key, value }]))
  const others = keys.filter((key) => !expected.has(key))
  const read = (others.length > 0 ? await readOlds(child, others, options, isJoined) : []).values()
  return keys.map((key) => (expected.has(key) ? expected.get(key) : read.next().value))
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

function checkCommit({ watermark, block }: Commit, { head, finalized }: State): void {
  if (block && head.watermark >= 0 && (head.id !== block.follows.id || head.watermark !== block.follows.watermark)) {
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
