import { isUint8Array } from 'uint8array-extras'
import type {
  BatchOptions,
  CallOptions,
  Datastore,
  Expectation,
  Lifetime,
  Operation,
  Range,
  Traits,
} from './datastore.js'
import { InvalidArgumentError, LimitError } from './errors.js'
import { MAX_KEY_BYTES, normalizeKey } from './keys.js'
import { kindOf, quote } from './messages.js'
import { checkFields, checkOperationFields, checkSpelling } from './stray-names.js'

/** The longest key and the largest value. */
export type Limits = Pick<Traits, 'maxKeyBytes' | 'maxValueBytes'>

/** The most that any store takes. */
export const DEFAULT_LIMITS: Limits = { maxKeyBytes: MAX_KEY_BYTES, maxValueBytes: 256 * 1024 * 1024 }

/** Stands in for options that were not given. */
export const NO_OPTIONS: Readonly<CallOptions> = Object.freeze({})

/** The error for an argument, as in "limit must be a number, not a string." It never shows the content. */
export function invalid(name: string, wanted: string, value: unknown): InvalidArgumentError {
  return new InvalidArgumentError(`${name} must be ${wanted}, not ${kindOf(value)}.`)
}

/** Refuses `null` and arrays too. */
export function checkObject(name: string, value: unknown): void {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) throw invalid(name, 'an object', value)
}

export function checkArray(name: string, value: unknown): void {
  if (!Array.isArray(value)) throw invalid(name, 'an array', value)
}

/** Checks an optional argument's type. */
export function checkType(name: string, value: unknown, type: 'boolean' | 'string' | 'function'): void {
  if (value !== undefined && typeof value !== type) throw invalid(name, `a ${type}`, value)
}

/** Checks an optional count. `Infinity` is one. */
export function checkCount(name: string, value: number | undefined, least = 0): void {
  if (value === undefined || value === Infinity || (Number.isInteger(value) && value >= least)) return
  throw invalid(name, `a whole number, ${least} or more`, value)
}

/** Checks an optional time to live. `Infinity` is one. */
export function checkTtl(ttlMs: number | undefined): void {
  if (ttlMs !== undefined && !(typeof ttlMs === 'number' && ttlMs >= 0)) {
    throw invalid('ttlMs', 'a number of milliseconds, 0 or more', ttlMs)
  }
}

/** Just the lifetime that a put or its options give, checked. `undefined` if they give none. */
export function lifetimeOf({ ttlMs, expiresAt }: Lifetime): Lifetime | undefined {
  checkTtl(ttlMs)
  if (expiresAt === undefined) return ttlMs === undefined ? undefined : { ttlMs }
  if (ttlMs !== undefined) throw new InvalidArgumentError('Give ttlMs or expiresAt, not both.')
  if (typeof expiresAt === 'number' && expiresAt >= 0) return { expiresAt }
  throw invalid('expiresAt', 'a number of milliseconds since 1970', expiresAt)
}

/** The entries of a transaction's ranges are held in memory, and checked within its commit. */
export const MAX_LISTED_ENTRIES = 100_000

export function checkEntriesRead(count: number): void {
  if (count <= MAX_LISTED_ENTRIES) return
  throw new LimitError(
    `A transaction's queries may read ${MAX_LISTED_ENTRIES} entries, counting those that a wrapper hides. ` +
      'Give them a limit, narrow them, or have gc delete the expired keys.',
  )
}

/** Checks an optional bound of a range. */
export function checkBound(name: string, bound: string | undefined): void {
  checkType(name, bound, 'string')
  if (bound?.isWellFormed() === false) throw new InvalidArgumentError(`${name} holds a lone surrogate.`)
}

const STORE_METHODS = ['open', 'close', 'get', 'getMany', 'has', 'put', 'delete', 'batch', 'sync', 'scan'] as const

/** Checks that an argument is a store. */
export function checkStore(name: string, store: Datastore): void {
  if (typeof store !== 'object' || (store as unknown) === null) throw invalid(name, 'a Datastore', store)
  const missing = STORE_METHODS.find((method) => typeof store[method] !== 'function')
  if (missing ?? typeof store.traits !== 'object') {
    throw new InvalidArgumentError(`${name} is not a Datastore: it has no ${missing ?? 'traits'}.`)
  }
}

/** Checks a call's options, and throws the reason if its signal has aborted. */
export function checkOptions(options: BatchOptions | undefined): void {
  if (options === undefined || options === NO_OPTIONS) return
  checkObject('options', options)
  for (const name in options) checkSpelling(options, name)
  checkType('sync', options.sync, 'boolean')
  checkType('atomic', options.atomic, 'boolean')
  const { signal } = options
  if (signal === undefined) return
  if (typeof (signal as Partial<AbortSignal> | null)?.throwIfAborted !== 'function') {
    throw invalid('signal', 'an AbortSignal', signal)
  }
  signal.throwIfAborted()
}

const RANGE_FIELDS = ['gte', 'lt', 'reverse', 'ordered', 'keysOnly', 'limit']

export function checkRange(range: Range): void {
  checkObject('range', range)
  checkFields('Unlike a query, a scan', range, RANGE_FIELDS)
  checkBound('gte', range.gte)
  checkBound('lt', range.lt)
  checkType('reverse', range.reverse, 'boolean')
  checkType('ordered', range.ordered, 'boolean')
  checkType('keysOnly', range.keysOnly, 'boolean')
  checkCount('limit', range.limit)
}

export function checkValue(key: string, value: Uint8Array, limits: Limits): Uint8Array {
  if (!(value instanceof Uint8Array) && !isUint8Array(value)) {
    throw invalid(`The value of ${quote(key)}`, 'a Uint8Array', value)
  }
  if (value.length > limits.maxValueBytes) {
    throw new LimitError(
      `The value of ${quote(key)} has ${value.length} bytes, over this store's limit of ${limits.maxValueBytes}.`,
    )
  }
  return value
}

/** The keys, normalized, in a new array. */
export function normalizeKeys(keys: readonly string[], limits: Limits): string[] {
  checkArray('keys', keys)
  const normal: string[] = []
  for (const key of keys) normal.push(normalizeKey(key, limits.maxKeyBytes))
  return normal
}

/** The operations, checked and normalized, as new objects. Their values are still the caller's buffers. */
export function normalizeOperations(operations: readonly Operation[], limits: Limits): Operation[] {
  checkArray('operations', operations)
  const normal: Operation[] = []
  for (const operation of operations) {
    const type: unknown = (operation as Operation | undefined)?.type
    if (type !== 'put' && type !== 'delete') {
      const found = typeof type === 'string' ? quote(type) : kindOf(type)
      throw new InvalidArgumentError(`The type of operation ${normal.length} must be "put" or "delete", not ${found}.`)
    }
    const key = normalizeKey(operation.key, limits.maxKeyBytes)
    checkOperationFields(operation)
    if (operation.type === 'delete') {
      normal.push({ type: 'delete', key })
      continue
    }
    const put = { type: 'put', key, value: checkValue(key, operation.value, limits) } as const
    const lifetime = lifetimeOf(operation)
    normal.push(lifetime ? { ...put, ...lifetime } : put)
  }
  return normal
}

/**
 * An expectation with no `value` means an absent key. So other fields are refused then, in case one is a misspelt
 * `value`.
 */
export function checkExpectation(name: string, expectation: Expectation<unknown>): void {
  checkObject(name, expectation)
  if (!('value' in expectation)) checkFields(name, expectation, ['key', 'value'])
}

/** Checked options, whose `expect` is normalized and the store's own copy. It is absent if the write has no condition. */
export function normalizeBatchOptions(options: BatchOptions = NO_OPTIONS, limits: Limits): BatchOptions {
  checkOptions(options)
  lifetimeOf(options)
  if (options.expect === undefined && options.expectRanges === undefined && !options.expectHidden) return options
  const { expect: given = [], expectRanges = [] } = options
  checkArray('expect', given)
  checkArray('expectRanges', expectRanges)
  for (const range of expectRanges) {
    checkObject('An expected range', range)
    checkFields('An expected range', range, ['gte', 'lt', 'keys'])
    checkBound('gte', range.gte)
    checkBound('lt', range.lt)
    checkArray("An expected range's keys", range.keys)
    for (const key of range.keys) checkBound('A key of an expected range', key)
  }
  const expect = Array.from(given, (expectation, index): Expectation => {
    checkExpectation(`expect[${index}]`, expectation)
    const key = normalizeKey(expectation.key, limits.maxKeyBytes)
    const { value } = expectation
    return { key, value: value === undefined ? undefined : new Uint8Array(checkValue(key, value, limits)) }
  })
  if (expectRanges.length > 0) return { ...options, expect }
  return { ...options, expect: expect.length > 0 || options.expectHidden ? expect : undefined, expectRanges: undefined }
}

/** Gives normalized operations their own buffers, in place, so that they can wait while the caller reuses its own. */
export function ownValues(operations: Operation[]): Operation[] {
  for (const operation of operations) if (operation.type === 'put') operation.value = new Uint8Array(operation.value)
  return operations
}
