import { join } from 'node:path'
import type { Finding } from '#core'
import { type Damage, isLossy, tablesIn, toFinding } from './damage.js'
import type { Inspection } from './inspect.js'
import { OWN } from './listing.js'
import { keepAside, rebuild } from './rebuild.js'
import { writeState } from './state.js'

/**
 * Mends all the damage in a closed store, and salvages where that loses keys.
 * @param path - The folder as messages show it.
 */
export async function repair(inspection: Inspection, path: string): Promise<Finding[]> {
  const known = inspection.saved?.damaged ?? []
  const aside = inspection.damage.some(isLossy) ? join(path, await keepAside(inspection)) : undefined
  if (aside) await remember(inspection)
  await rebuild(inspection)
  const salvaged = `Salvaged: those keys may be lost or stale, and deleted ones may be back. The damaged files are in ${aside}.`
  return inspection.damage.map((damage) =>
    toFinding(path, damage, true, isLossy(damage) ? salvaged : outcomeOfMending(damage, known)),
  )
}

/** Has later opens verify the damaged tables, however large the store is. */
export async function remember({ listing, saved, damage }: Inspection): Promise<void> {
  const state = saved ?? { manifest: 0, log: 0, logBytes: 0 }
  await writeState(listing.folder, { ...state, damaged: tablesIn(damage) }).catch(() => {})
}

/** Whether an interrupted salvage has already rewritten this table: it is `known` as damaged, and has a new size. */
export function wasSalvaged(damage: Damage, known: readonly number[]): boolean {
  return damage.kind === 'table' && damage.fault === 'size' && known.includes(damage.number)
}

function outcomeOfMending(damage: Damage, known: readonly number[]): string {
  if (damage.kind === 'tail')
    return 'A crash, a power failure or a full disk can cause this. The earlier writes were kept.'
  if (!wasSalvaged(damage, known)) return 'Repaired without loss.'
  return `A salvage that was cut off is now finished. Its report.txt, in ${OWN.aside}, says what was lost.`
}
