import { IOError, InvalidArgumentError } from '#core'
import { checkCount, checkObject, checkType, invalid, normalizeKey, quote } from '#kit'

/** A call that can be made to misbehave. A query is a `scan`. */
export type FaultyCall = 'get' | 'getMany' | 'has' | 'scan' | 'put' | 'delete' | 'batch' | 'sync' | 'open'

/** Which calls go wrong, and how. It needs at least one of `fail`, `delay` and `corrupt`. */
export interface Fault {
  /** `read` is get, getMany, has and scan; `write` is put, delete and batch. Default: both. */
  on?: FaultyCall | 'read' | 'write' | readonly (FaultyCall | 'read' | 'write')[] | undefined
  /** Only calls that name this key, or one that this accepts, and scans as they reach it. */
  key?: string | ((key: string) => boolean) | undefined
  /** How many of the chosen calls go through first. Default: 0. */
  skip?: number | undefined
  /** How many go wrong after that. Default: all. */
  times?: number | undefined
  /** Rejects with this error or, if `true`, with an `IOError`. */
  fail?: boolean | Error | undefined
  /** How many of a failing write's operations are applied first. `Infinity` loses only the answer. Default: 0. */
  applied?: number | undefined
  /** Holds the call for this many milliseconds, or until this promise settles. */
  delay?: number | PromiseLike<unknown> | undefined
  /** Flips a bit in each chosen value: as it is stored by a write, or as it is returned by a read. */
  corrupt?: boolean | undefined
}

/** A fault that is in force. */
export interface InjectedFault {
  /** How many calls it has struck. */
  readonly hits: number
  /** Resolves when it strikes its first call. */
  readonly struck: Promise<void>
  /** Spares all later calls. */
  remove(): void
}

const CALLS = new Map<string, readonly FaultyCall[]>([
  ['read', ['get', 'getMany', 'has', 'scan']],
  ['write', ['put', 'delete', 'batch']],
  ...(['get', 'getMany', 'has', 'scan', 'put', 'delete', 'batch', 'sync', 'open'] as const).map(
    (call) => [call, [call]] as const,
  ),
])

/** A checked fault, with its count of the calls that it has met. */
export class ArmedFault implements InjectedFault {
  hits = 0
  readonly struck: Promise<void>
  readonly fault: Fault
  readonly #calls: readonly FaultyCall[]
  readonly #key: Fault['key']
  #toSkip: number
  #left: number
  #onStrike!: () => void

  constructor(fault: Fault) {
    checkFault(fault)
    this.fault = { ...fault }
    this.#calls = [fault.on ?? ['read', 'write']].flat().flatMap((name) => CALLS.get(name) ?? unknownCall(name))
    this.#key = typeof fault.key === 'function' || fault.key === undefined ? fault.key : normalizeKey(fault.key)
    this.#toSkip = fault.skip ?? 0
    this.#left = fault.times ?? Infinity
    this.struck = new Promise((resolve) => (this.#onStrike = resolve))
  }

  get spent(): boolean {
    return this.#left === 0
  }

  get choosesKeys(): boolean {
    return this.#key !== undefined
  }

  remove(): void {
    this.#left = 0
  }

  chooses(key: string): boolean {
    return typeof this.#key === 'function' ? this.#key(key) : this.#key === undefined || this.#key === key
  }

  /** Counts the call if it is one of the chosen, and says whether it goes wrong. */
  strikes(call: FaultyCall, keys: readonly string[]): boolean {
    if (this.spent || !this.#calls.includes(call)) return false
    if (this.choosesKeys && !keys.some((key) => this.chooses(key))) return false
    if (this.#toSkip-- > 0) return false
    this.#left--
    this.hits++
    this.#onStrike()
    return true
  }

  error(call: FaultyCall): Error {
    const { fail } = this.fault
    return fail instanceof Error ? fail : new IOError(`An injected fault made ${call} fail.`)
  }
}

function unknownCall(name: string): never {
  throw new InvalidArgumentError(`on must be one of ${[...CALLS.keys()].join(', ')}, not ${quote(String(name))}.`)
}

function checkFault(fault: Fault): void {
  checkObject('The fault', fault)
  const { fail, delay, corrupt } = fault
  checkCount('skip', fault.skip)
  checkCount('times', fault.times)
  checkCount('applied', fault.applied)
  checkType('corrupt', corrupt, 'boolean')
  if (!(fail instanceof Error)) checkType('fail', fail, 'boolean')
  // Timers take 31 bits, and fire at once for more.
  const isDelay = typeof delay === 'number' ? delay >= 0 && delay < 2 ** 31 : typeof delay?.then === 'function'
  if (delay !== undefined && !isDelay) throw invalid('delay', 'a promise, or milliseconds below 2 ** 31', delay)
  if (!fail && !corrupt && delay === undefined) throw new InvalidArgumentError('A fault needs fail, delay or corrupt.')
  if (fault.applied !== undefined && !fail) throw new InvalidArgumentError('applied needs fail.')
}
