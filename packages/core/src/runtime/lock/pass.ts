import { currentContext } from '#platform'
import type { CallOptions } from '../../contract/datastore.js'

const PASS = Symbol('cairnstore.pass')

/** Says on whose behalf a call is made. Whoever holds a gate lets in the calls that bear its pass. */
export class Pass {
  /** The pass under which this one was asked for. */
  readonly parent: Pass | undefined
  /** False once its work has ended: a timer that a job left behind is ordinary traffic. */
  live = true

  constructor(parent: Pass | undefined) {
    this.parent = parent
  }

  /** Whether this is `other`, or was asked for under it. */
  isWithin(other: Pass): boolean {
    return this === other || (this.parent?.isWithin(other) ?? false)
  }

  /** Whether a call may go ahead while this pass holds the gate. */
  admits(caller: Caller): boolean {
    return caller.given?.isWithin(this) === true || caller.context?.isWithin(this) === true
  }

  /** Whether `other` may take the gate for a while, though this pass holds it. */
  yieldsTo(other: Pass): boolean {
    return other.isWithin(this)
  }

  /** A copy of the options that bears this pass. */
  stamp<T extends CallOptions>(options: T): T {
    return { ...options, [PASS]: this }
  }
}

/** The passes that a call bears: in its options, and by descending from a job's code. */
export interface Caller {
  given: Pass | undefined
  context: Pass | undefined
}

/** Must be asked when the call is made: code that runs later, from a queue, may have another's context. */
export function callerOf(options: CallOptions | undefined): Caller {
  return {
    given: nearestLive((options as { [PASS]?: Pass } | undefined)?.[PASS]),
    context: nearestLive(currentContext() as Pass | undefined),
  }
}

/** The innermost pass that a call bears. */
export function passOf(options: CallOptions | undefined): Pass | undefined {
  const { given, context } = callerOf(options)
  return given && !context?.isWithin(given) ? given : context
}

function nearestLive(pass: Pass | undefined): Pass | undefined {
  return !pass || pass.live ? pass : nearestLive(pass.parent)
}
