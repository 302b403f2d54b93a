import type { Finding, JobOptions } from '#core'
import { STEP_BYTES, type Slice } from '#kit'
import type { Engine } from '../engine/engine.js'
import { findVersion } from '../folder/find-version.js'
import { sizeOf } from '../folder/inspect.js'
import { tableName } from '../folder/listing.js'
import { readState } from '../folder/state.js'
import { WINDOW_BYTES } from '../format/file-window.js'
import type { Table } from '../format/manifest.js'
import { examine } from './examine.js'
import { type Position, decodePosition, encodePosition, firstPosition, isDue, overlaps, spanOf } from './position.js'
import { type Failure, Sweep } from './sweep.js'

/** What a scrub, or a slice of one, came to. */
interface Scrubbed {
  findings: Finding[]
  /** It has reached its end, and left no damage behind. */
  isSound: boolean
}

/**
 * Verifies a slice's tables. The first slice also does what `check` does, and so does one that meets damage.
 * @param untilDamage - Stop at the first damage that is left.
 */
export async function scrub(engine: Engine, slice: Slice, options: JobOptions, untilDamage = false): Promise<Scrubbed> {
  const { signal } = options
  if (!slice.isPaced && slice.prefix === '') {
    const findings = await examine(engine, Infinity, options)
    return { findings, isSound: findings.every(({ repaired }) => repaired) }
  }

  let position = decodePosition(slice.from)
  const reported = position?.reported ?? []
  const findings: Finding[] = []
  const isSound = (): boolean => findings.every(({ repaired }) => repaired)
  const look = async (suspects: number[]): Promise<void> => {
    const found = await examine(engine, 0, { ...options, onProgress: undefined }, suspects)
    const fresh = found.filter(({ file, repaired }) => repaired || !reported.includes(file ?? ''))
    findings.push(...fresh)
    reported.push(...fresh.flatMap(({ file, repaired }) => (repaired ? [] : (file ?? []))))
  }
  if (position) await engine.session?.confirm()
  else await look([])

  const span = spanOf(slice.prefix)
  let gone: Table | undefined
  let lacksManifest = false
  while (!untilDamage || isSound()) {
    signal?.throwIfAborted()
    const { listing, version } = await findVersion(engine.folder, await readState(engine.folder))
    if (!version) {
      if (lacksManifest) break
      lacksManifest = true
      await look([])
      continue
    }
    lacksManifest = false
    const at = (position ??= { ...firstPosition(listing, version.tables, span), reported })
    const inside = version.tables.filter((table) => overlaps(table, span))
    const rest = { ...span, from: at.key }
    const due = inside.filter(
      (table) => isDue(table, at) && overlaps(table, rest) && !reported.includes(tableName(listing, table.number)),
    )
    const [total, ahead] = [sizeOf(inside), sizeOf(due)]
    const onProgress = (bytes: number): void =>
      options.onProgress?.({ done: total - Math.max(0, ahead - bytes), total })
    const end = await advance(new Sweep(listing, due, rest), at, slice, { signal, onProgress })
    if (typeof end === 'string') return { findings, isSound: end === 'done' && isSound() }

    // A compaction has probably replaced the missing table. It is damage only if the manifest still lists it next time.
    if (end.isGone && gone?.number !== end.table.number) {
      gone = end.table
      continue
    }
    await look([end.table.number])
    // It has been verified whole by now.
    reported.push(tableName(listing, end.table.number))
  }
  return { findings, isSound: false }
}

/** Moves `position` on until the sweep ends, or fails, or the slice is to stop. */
async function advance(
  sweep: Sweep,
  position: Position,
  slice: Slice,
  { signal, onProgress }: Pick<JobOptions, 'signal'> & { onProgress: (bytes: number) => void },
): Promise<Failure | 'done' | 'stopped'> {
  const { budget } = position
  for (let paid = 0; ;) {
    signal?.throwIfAborted()
    // Steps grow with the slice, which makes a long one fast, and keeps each a small part of it.
    const step = slice.isPaced ? Math.max(STEP_BYTES, sweep.bytes / 16) : Infinity
    const failure = await sweep.advance(Math.min(step, WINDOW_BYTES))
    if (failure) return failure
    const { key, bytes, newBytes } = sweep
    onProgress(key ? bytes : Infinity)
    if (!key) return 'done'
    // A slice may stop only past where it began.
    if (key.compare(position.key) <= 0) continue
    position.key = key
    position.budget = budget - newBytes
    if (await slice.step(bytes - paid, encodePosition(position))) return 'stopped'
    paid = bytes
  }
}
