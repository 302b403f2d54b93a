import { LayoutError, ReadOnlyError } from '../../contract/errors.js'
import { type LayoutEntry, describeWrappers } from '../../contract/layout.js'
import { quote } from '../../contract/messages.js'

const TO_MIGRATE = 'Use the stack that wrote it, or change the stack with cairnstore migrate.'
const TO_ACCEPT = 'open it once with acceptLayout: true (cairnstore init --accept-layout).'

/** @param why - A sentence on what disagrees, if the two lists do not say it. */
export function wrongStack(
  store: string,
  recorded: readonly LayoutEntry[],
  given: readonly LayoutEntry[],
  why?: string,
  cause?: unknown,
): LayoutError {
  const lacking = recorded.filter(({ type }) => !given.some((other) => other.type === type))
  const wayOn =
    lacking.length > 0 && lacking.every(({ kind }) => kind !== 'encoder')
      ? `If you dropped ${describeWrappers(lacking)} on purpose, ${TO_ACCEPT}`
      : 'To see the stored bytes, open it with raw: true (--raw).'
  return new LayoutError(
    `${store} is recorded with ${describeWrappers(recorded)}, and this stack has ${describeWrappers(given)}. ` +
      `${why ? `${why} ` : ''}Nothing was changed. ${TO_MIGRATE} ${wayOn}`,
    cause === undefined ? {} : { cause },
  )
}

/** @param problem - A sentence on one mount. */
export function wrongMounts(recorded: readonly string[], given: readonly string[], problem: string): LayoutError {
  const list = (points: readonly string[]): string => points.map((point) => quote(point || '/')).join(', ')
  return new LayoutError(
    `${problem} The store is recorded with mounts at ${list(recorded)}, and this stack has ` +
      `${given.length > 0 ? `them at ${list(given)}` : 'none'}. Nothing was changed. If a disk is missing, bring it back, or ` +
      `restore a backup with replace. To move mounts, use cairnstore migrate. To go on without those keys, ${TO_ACCEPT}`,
  )
}

export function writeToReplica(): ReadOnlyError {
  return new ReadOnlyError(
    'The store is a replica, so only replicate writes to it. Nothing was written. To make it a store of its own, ' +
      'call promote(store), or run cairnstore promote.',
  )
}

export function changedMeanwhile(entry: LayoutEntry): Error {
  return entry.kind === 'replica'
    ? new ReadOnlyError('The store was promoted or restored, and is no replica any more. Nothing was written.')
    : new LayoutError(
        `Another process has taken ${describeWrappers([entry])} out of the store's layout. Nothing was written. ` +
          'Open the store again, with the stack that it has now.',
      )
}
