import { areUint8ArraysEqual, isUint8Array, uint8ArrayToHex } from 'uint8array-extras'
import { type Awaitable, DatastoreError } from '#core'
import { messageOf, quote } from '#kit'

/** A store broke the contract. */
export class ConformanceError extends Error {
  override readonly name = 'ConformanceError'
}

const SHOWN_ITEMS = 8
const SHOWN_BYTES = 24

export function ensure(condition: boolean, problem: string): asserts condition {
  if (!condition) throw new ConformanceError(problem)
}

/** Compares arrays, plain objects and bytes by content, and names the first place where they differ. */
export function same(actual: unknown, expected: unknown, what: string): void {
  if (equal(actual, expected)) return
  let where = ''
  if (Array.isArray(actual) && Array.isArray(expected)) {
    let index = 0
    while (index < actual.length && index < expected.length && equal(actual[index], expected[index])) index++
    where = `\nAt index ${index}: expected ${show(expected[index])}, got ${show(actual[index])}.`
  }
  throw new ConformanceError(`${what}: expected ${show(expected)}, got ${show(actual)}.${where}`)
}

export function equal(a: unknown, b: unknown): boolean {
  if (isUint8Array(a) || isUint8Array(b)) return isUint8Array(a) && isUint8Array(b) && areUint8ArraysEqual(a, b)
  if (typeof a !== 'object' || typeof b !== 'object' || !a || !b) return a === b
  if (Array.isArray(a) || Array.isArray(b)) {
    return Array.isArray(a) && Array.isArray(b) && a.length === b.length && b.every((item, i) => equal(a[i], item))
  }
  return Object.entries(b).every(([name, value]) => equal(Reflect.get(a, name), value))
}

export function show(value: unknown): string {
  if (typeof value === 'string') return quote(value)
  if (isUint8Array(value)) {
    const start = value.subarray(0, SHOWN_BYTES)
    const printable = start.every((byte) => byte >= 0x20 && byte < 0x7f)
    const text = printable ? quote(String.fromCharCode(...start)) : `0x${uint8ArrayToHex(start)}`
    return `<${value.length} bytes ${text}${value.length > SHOWN_BYTES ? '…' : ''}>`
  }
  if (Array.isArray(value)) {
    const more = value.length > SHOWN_ITEMS ? `, … ${value.length} in all` : ''
    return `[${value.slice(0, SHOWN_ITEMS).map(show).join(', ')}${more}]`
  }
  if (value instanceof Error) return `${value.name} (${value.message})`
  if (typeof value === 'function') return 'a function'
  if (typeof value !== 'object' || value === null) return String(value)
  const fields = Object.entries(value).filter(([, field]) => field !== undefined)
  return `{ ${fields.map(([name, field]) => `${name}: ${show(field)}`).join(', ')} }`
}

function hasCode(error: unknown, code: string): boolean {
  return error instanceof DatastoreError && error.code === code
}

/** What the call rejects with. It must return a promise, not throw. */
export async function rejection(call: () => PromiseLike<unknown>, what: string, wanted: string): Promise<unknown> {
  let result: PromiseLike<unknown>
  try {
    result = call()
  } catch (error) {
    throw new ConformanceError(`${what} must reject, but it threw: ${messageOf(error)}`, { cause: error })
  }
  const outcome = await result.then(
    (value) => ({ value }),
    (error: unknown) => ({ error }),
  )
  if ('error' in outcome) return outcome.error
  throw new ConformanceError(`${what} must reject with ${wanted}, but it resolved with ${show(outcome.value)}.`)
}

/** The call must reject with a `DatastoreError` of this code. */
export async function refuses(call: () => PromiseLike<unknown>, code: string, what: string): Promise<unknown> {
  const error = await rejection(call, what, code)
  if (hasCode(error, code)) return error
  throw new ConformanceError(`${what} must reject with ${code}, not with ${show(error)}.`, { cause: error })
}

/** The call must reject with an `InvalidArgumentError` whose message has this name in it. */
export async function refusesNaming(call: () => PromiseLike<unknown>, name: string, what: string): Promise<void> {
  const error = await refuses(call, 'ERR_INVALID_ARGUMENT', what)
  ensure(messageOf(error).includes(name), `The refusal of ${what} must name ${name}, unlike ${show(error)}.`)
}

/** True if the work succeeds, false if it fails with this code. */
export async function succeedsUnless(code: string, work: Awaitable<unknown>): Promise<boolean> {
  try {
    await work
    return true
  } catch (error) {
    if (hasCode(error, code)) return false
    throw error
  }
}
