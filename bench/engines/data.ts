import { createCipheriv } from 'node:crypto'

export const GROUP_SIZE = 100

/** The same bytes in every run, and ones that do not compress. */
function noise(bytes: number, seed: number): Buffer {
  return createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(bytes))
}

export function groupOf(index: number): string {
  return `/group${String(Math.floor(index / GROUP_SIZE)).padStart(5, '0')}`
}

export function keyOf(index: number): string {
  // Through a buffer, so that it is a flat string, like one read from a socket, and no contender pays to flatten it.
  return Buffer.from(`${groupOf(index)}/key${String(index).padStart(7, '0')}`).toString()
}

export function makeValues(count: number, size = 128): Buffer[] {
  const bytes = noise(count * size, 1)
  return Array.from({ length: count }, (_, index) => bytes.subarray(index * size, (index + 1) * size))
}

/** The numbers below `count`, in a random order that the seed fixes. */
export function shuffled(count: number, seed: number): number[] {
  const ranks = noise(4 * count, seed)
  return Array.from({ length: count }, (_, index) => index).sort(
    (a, b) => ranks.readUInt32LE(4 * a) - ranks.readUInt32LE(4 * b),
  )
}

export function inChunks<T>(items: readonly T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, index) =>
    items.slice(index * size, (index + 1) * size),
  )
}
