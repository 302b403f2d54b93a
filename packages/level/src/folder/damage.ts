import { isUtf8 } from 'node:buffer'
import { CorruptError, type Finding } from '#core'
import { type Bounds, describeKeys, successor } from '#kit'
import { userKey } from '../format/internal-key.js'
import type { Table } from '../format/manifest.js'
import type { Gap, SoundBlock } from '../format/table-rescue.js'

/** One damaged file. */
export type Damage = {
  file: string
  /** What follows the file's name in a sentence. */
  problem: string
  /** The keys that a repair may lose or leave stale; `undefined` if it loses nothing. */
  lost: Bounds | undefined
} & (
  | { kind: 'manifest' }
  | { kind: 'log'; number: number }
  /** A log that a crash cut off in the middle of a write. It is whole up to `end`. */
  | { kind: 'tail'; end: number }
  /** `blocks` are those that can be kept. */
  | { kind: 'table'; number: number; fault: 'missing' | 'size' | 'checksum'; blocks: SoundBlock[] }
)

export const ALL_KEYS: Bounds = {}

const ADVICE = 'Restore a backup, or run scrub with salvage (`cairnstore scrub --salvage`) to keep the rest.'

export function isLossy(damage: Damage): boolean {
  return damage.lost !== undefined
}

export function failsChecksum(damage: Damage): boolean {
  return damage.kind === 'table' && damage.fault === 'checksum'
}

export function tablesIn(damage: readonly Damage[]): number[] {
  return damage.flatMap((each) => (each.kind === 'table' ? [each.number] : []))
}

/** An end that is not text is left open. */
export function boundsOfGap({ from, to }: Gap): Bounds {
  const bounds: Bounds = {}
  if (isUtf8(from.key)) bounds.gte = from.included ? from.key.toString() : successor(from.key.toString())
  if (isUtf8(to.key)) bounds.lt = to.included ? successor(to.key.toString()) : to.key.toString()
  return bounds
}

export function boundsOfTable({ smallest, largest }: Table): Bounds {
  return boundsOfGap({
    from: { key: userKey(smallest), included: true },
    to: { key: userKey(largest), included: true },
  })
}

export function describe({ kind, file, problem, lost }: Damage): string {
  const subject = kind === 'manifest' ? file : `${kind === 'table' ? 'table' : 'log'} ${file}`
  return `${subject} ${problem}${lost ? ` ${describeKeys(lost)}` : ''}.`
}

/** @param outcome - A sentence on what was done, or what to do. */
export function toFinding(path: string, damage: Damage, repaired: boolean, outcome: string): Finding {
  // The keys stay out of the message: a report shows them as its caller spells them.
  const message = `${path}: ${describe({ ...damage, lost: undefined })} ${outcome}`
  const finding = { message, repaired, file: damage.file }
  return damage.lost ? { ...finding, range: { ...damage.lost } } : finding
}

export function unrepaired(path: string, damage: Damage): Finding {
  return toFinding(path, damage, false, isLossy(damage) ? ADVICE : 'It can be repaired without loss.')
}

const SHOWN = 3

/** @param consequence - A sentence on what the damage means for the call. */
export function corruptError(path: string, damage: readonly Damage[], consequence: string): CorruptError {
  const problems = damage.slice(0, SHOWN).map(describe)
  if (damage.length > SHOWN) problems.push(`${damage.length - SHOWN} more files are damaged.`)
  return new CorruptError(`${path}: ${problems.join(' ')} ${consequence} ${ADVICE}`, {
    range: damage.length === 1 ? damage[0]?.lost : undefined,
  })
}
