import { currentContext } from '#platform'
import type { CallOptions } from '../../contract/datastore.js'

/** Says on whose behalf a call is made. Whoever holds a gate lets in the calls that bear its token. */
export class LockToken {
  /** The token under which this one was asked for. */
  readonly parent: LockToken | undefined
  /** False once its work has ended: a timer that a job left behind is ordinary traffic. */
  live = true

  constructor(parent: LockToken | undefined) {
    this.parent = parent
  }

  /** Whether this is `other`, or was asked for under it. */
  isWithin(other: LockToken): boolean {
    return this === other || (this.parent?.isWithin(other) ?? false)
  }

  /** Whether a call may go ahead while this token holds the gate. */
  admits(caller: Caller): boolean {
    return caller.given?.isWithin(this) === true || caller.context?.isWithin(this) === true
  }

  /** Whether `other` may take the gate for a while, though this token holds it. */
  yieldsTo(other: LockToken): boolean {
    return other.isWithin(this)
  }

  /** A copy of the options that bears this token. */
  stamp<T extends CallOptions>(options: T): T {
    return { ...options, lockToken: this }
  }
}

/** The tokens that a call bears: in its options, and by descending from a job's code. */
export interface Caller {
  given: LockToken | undefined
  context: LockToken | undefined
}

/** Must be asked when the call is made: code that runs later, from a queue, may have another's context. */
export function callerOf(options: CallOptions | undefined): Caller {
  return {
    given: nearestLive(options?.lockToken as LockToken | undefined),
    context: nearestLive(currentContext() as LockToken | undefined),
  }
}

/** The innermost token that a call bears. */
export function tokenOf(options: CallOptions | undefined): LockToken | undefined {
  const { given, context } = callerOf(options)
  return given && !context?.isWithin(given) ? given : context
}

function nearestLive(token: LockToken | undefined): LockToken | undefined {
  return !token || token.live ? token : nearestLive(token.parent)
}
