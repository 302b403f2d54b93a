import { CorruptError, type Finding, type JobOptions } from '#core'
import type { Engine } from '../engine/engine.js'
import { type Damage, failsChecksum, isLossy, tablesIn, toFinding, unrepaired } from '../folder/damage.js'

const LAUNDERED =
  'LevelDB has since compacted it, so those keys may be wrong though no checksum shows it. Compare them with a backup.'

/**
 * Looks for damage beside traffic, and repairs what the options allow. Returns the findings, bar the repairs that a
 * restart made, which the engine has on record.
 * @param verifyBytes - How many bytes of tables to verify.
 * @param suspects - Tables to verify in any case.
 */
export async function examine(
  engine: Engine,
  verifyBytes: number,
  options: JobOptions,
  suspects: readonly number[] = [],
): Promise<Finding[]> {
  const { path } = engine
  const { signal, dryRun, salvage = false } = options
  const isWriting = engine.session?.isView === false
  // An unfinished last record is no damage while LevelDB is writing: it is a write under way. A read-only store ignores
  // it too, even if a crash cut it off.
  const matters = (damage: Damage): boolean => damage.kind !== 'tail' || !(isWriting || engine.readOnly)

  const inspection = await engine.inspect(verifyBytes, options, suspects)
  const seen = inspection.damage.filter(matters)
  // Look again: a file that only seemed damaged because LevelDB had just replaced it does not show up twice.
  const again = seen.length > 0 && isWriting ? (await engine.inspect(0, { signal }, tablesIn(seen))).damage : seen
  const damage = again.filter((each) => matters(each) && seen.some(isSameAs(each)))
  const laundered = (left: readonly Damage[]): Finding[] =>
    seen
      .filter((each) => failsChecksum(each) && isLossy(each) && !left.some(isSameAs(each)))
      .map((each) => toFinding(path, each, salvage && !dryRun, LAUNDERED))

  const needsNoRestart = isWriting ? damage.length === 0 : !salvage && isFenced(engine, damage)
  if (dryRun || needsNoRestart) return [...damage.map((each) => unrepaired(path, each)), ...laundered(damage)]

  signal?.throwIfAborted()
  await engine.restart(damage, salvage).catch((error: unknown) => {
    if (!(error instanceof CorruptError) || salvage || !engine.found.some(isLossy)) throw error
  })
  const { found } = engine
  // Without room, the restart may have repaired nothing.
  if (engine.session?.isView) await engine.recover()
  const left = !salvage && found.some(isLossy) ? found : []
  const fromMemory = damage.filter((each) => each.kind !== 'table' && !found.some(({ kind }) => kind === each.kind))
  return [
    ...left.map((each) => unrepaired(path, each)),
    ...fromMemory.map((each) =>
      toFinding(path, { ...each, lost: undefined }, true, 'Rewritten from memory, without loss.'),
    ),
    ...laundered(found),
    // Without a manifest, no table was looked at. A salvage verifies them all by itself.
    ...(!inspection.version && !salvage && left.length === 0
      ? await examine(engine, verifyBytes, options, suspects)
      : []),
  ]
}

/**
 * Whether the store is already read-only because of exactly this damage. A store that is read-only just because its
 * disk is full must still repair.
 */
function isFenced({ session }: Engine, damage: readonly Damage[]): boolean {
  const lossy = damage.filter(isLossy)
  if (lossy.length === 0 && damage.length > 0) return false
  return session?.damage.length === lossy.length && lossy.every((each) => session.damage.some(isSameAs(each)))
}

function isSameAs(damage: Damage): (other: Damage) => boolean {
  return (other) => other.file === damage.file && other.problem === damage.problem
}
