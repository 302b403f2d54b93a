import { createHash } from 'node:crypto'

/** Returns a function that gives whole numbers below its argument, the same ones for the same seed. */
export function seeded(seed) {
  let drawn = 0
  return (below) => createHash('sha256').update(`${seed}:${drawn++}`).digest().readUInt32BE() % below
}
