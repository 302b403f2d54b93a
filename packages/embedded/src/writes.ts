import type { Entry, Expectation, Operation } from '#core'
import type { ExpectedRange } from '#kit'
import { type Fault, asFault } from './damage.js'
import type { Reader } from './engine.js'

/** The room before each value, where LMDB's checksums go. */
export const HEADER_BYTES = 8

/** One batch with its own copy of the values, in a form that is quick to hand to a thread. */
export interface Write {
  keys: string[]
  /** Of each value, or -1 for a delete. */
  sizes: number[]
  bytes: Uint8Array<ArrayBuffer>
  expect: readonly Expectation[] | undefined
  /** Only a write with `expect` has them. */
  ranges: readonly ExpectedRange[] | undefined
}

/** Why one write of a commit was left out: a key that was not as expected, or could not be read. */
export type Refusal = { index: number; conflict: string } | { index: number; fault: Fault }

/** A store inside a transaction. */
export interface Target extends Pick<Reader, 'get' | 'fill'> {
  /** The value is `bytes` from `start` to `end`, and the header's room before it is the target's to use. */
  put(key: string, bytes: Uint8Array, start: number, end: number): void
  delete(key: string): void
}

export function packedSize(operations: readonly Operation[]): number {
  let size = 0
  for (const operation of operations) if (operation.type === 'put') size += HEADER_BYTES + operation.value.length
  return size
}

export function pack(operations: readonly Operation[], expect: Write['expect'], ranges: Write['ranges']): Write {
  const write: Write = { keys: [], sizes: [], bytes: Buffer.allocUnsafe(packedSize(operations)), expect, ranges }
  let end = 0
  for (const operation of operations) {
    write.keys.push(operation.key)
    write.sizes.push(operation.type === 'put' ? operation.value.length : -1)
    if (operation.type === 'delete') continue
    write.bytes.set(operation.value, end + HEADER_BYTES)
    end += HEADER_BYTES + operation.value.length
  }
  return write
}

/** The memory that the writes can give away. That of small ones is Node's pool. */
export function buffersOf(writes: readonly Write[]): ArrayBuffer[] {
  return writes.flatMap(({ bytes }) => (bytes.length > Buffer.poolSize ? [bytes.buffer] : []))
}

/** Makes each write whose expectations hold. */
export function apply(writes: readonly Write[], target: Target): Refusal[] {
  const refusals: Refusal[] = []
  writes.forEach(({ keys, sizes, bytes, expect, ranges }, index) => {
    const refusal = expect && whyRefused(expect, ranges ?? [], target)
    if (refusal) return void refusals.push({ index, ...refusal })
    let end = 0
    keys.forEach((key, at) => {
      const size = sizes[at] as number
      if (size < 0) target.delete(key)
      else target.put(key, bytes, end + HEADER_BYTES, (end += HEADER_BYTES + size))
    })
  })
  return refusals
}

function whyRefused(
  expect: readonly Expectation[],
  ranges: readonly ExpectedRange[],
  target: Target,
): { conflict: string } | { fault: Fault } | void {
  try {
    for (const { key, value } of expect) {
      const found = target.get(key)
      if (found && value ? Buffer.compare(found, value) !== 0 : found !== value) return { conflict: key }
    }
    for (const range of ranges) {
      const conflict = comeOrGone(range, target)
      if (conflict !== undefined) return { conflict }
    }
  } catch (error) {
    return { fault: asFault(error) }
  }
}

/** The first key that the range has gained or lost. */
function comeOrGone({ gte, lt, keys }: ExpectedRange, target: Target): string | undefined {
  let seen = 0
  for (let more = true; more;) {
    const chunk: Entry[] = []
    const from = seen === 0 ? gte : `${keys[seen - 1]}\0`
    more = target.fill(chunk, { gte: from, lt, keysOnly: true, limit: keys.length - seen + 1 })
    for (const { key } of chunk) {
      if (key !== keys[seen]) return keys.includes(key) ? keys[seen] : key
      seen++
    }
  }
  return keys[seen]
}
