import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { InvalidArgumentError, LayoutError } from '#core'
import { unlessGone } from '#disk'
import { SPEC_NAME } from '../folders.js'
import { SpecFile } from '../spec/spec-file.js'
import { copyAndSwitch } from './copy.js'
import { Migration } from './migration.js'
import { MIGRATION_NAME } from './names.js'
import { areAlike, holdsData, keptHomes } from './parts.js'
import { ProgressFile } from './progress-file.js'
import { appliedSpec } from './spec-edit.js'
import type { MigrateOptions, MigrationPlan } from './types.js'

/** Finishes what an earlier run left, and then takes the cheapest way from the spec in force to the one in the folder. */
export async function run(directory: string, options: MigrateOptions): Promise<MigrationPlan> {
  const plan: MigrationPlan = {
    movesData: false,
    steps: [],
    warnings: [],
    entries: 0,
    bytes: 0,
    room: [],
    leftBehind: [],
  }
  const { dryRun = false } = options
  const prepare = async (file: ProgressFile): Promise<Migration> => {
    const to = await SpecFile.read(join(directory, SPEC_NAME))
    const migration = new Migration(directory, await specInForce(directory, to, plan, options), to, file, options)
    await migration.compare(plan)
    return migration
  }
  // The lock makes new workers wait, so a change beside a running app does without it.
  const quick = await ProgressFile.holding(directory, true, async (file) => {
    if (file.progress || existsSync(join(directory, MIGRATION_NAME))) return undefined
    const migration = await prepare(file)
    return areAlike(migration.before, migration.after) ? migration : void (plan.steps = [])
  })
  if (quick) return quick.changeIndexes(plan).then(() => plan)

  await ProgressFile.holding(directory, dryRun, async (file) => {
    if (file.progress && file.progress.phase !== 'copy') {
      if (dryRun)
        throw new LayoutError(`A migration of ${directory} has only its last steps left. Run it without a dry run.`)
      plan.steps.push('Finish the migration that was cut short.')
    }
    if (!dryRun) await file.finishSwitch(options).then(() => file.cleanUp())
    await migrate(await prepare(file), plan)
  })
  return plan
}

async function migrate(migration: Migration, plan: MigrationPlan): Promise<void> {
  const { before, after, options } = migration
  if (areAlike(before, after)) return migration.changeIndexes(plan)
  const old = await migration.build('old')
  let kept: Set<string>
  try {
    await migration.openAlone(old)
    kept = await keptHomes(before, after, old.store, { signal: options.signal })
  } finally {
    await old.store.close()
  }
  migration.describeKept(kept, plan)
  const staysPut = before.filter(holdsData).every(({ home }) => kept.has(home.id))
  await (staysPut ? migration.restack(plan) : copyAndSwitch(migration, kept, plan))
}

async function specInForce(
  directory: string,
  to: SpecFile,
  plan: MigrationPlan,
  { from }: MigrateOptions,
): Promise<SpecFile> {
  const applied = await appliedSpec(directory)
  const given = from === undefined ? undefined : await unlessGone(SpecFile.read(from))
  if (from !== undefined && !given)
    throw new InvalidArgumentError(`${from} does not exist. Give the path of the old spec.`)
  if (!applied) {
    if (given) return given
    throw new InvalidArgumentError(
      `${directory} does not remember which spec wrote its data. Nothing was changed. Give the old spec with ` +
        'from (--from). Or put the old spec back, open the store once, and then edit the spec again.',
    )
  }
  if (!given || given.text === applied.text) return applied
  const remembered = `${directory} remembers another spec than ${from} as the one in force. To overrule that, delete ${applied.path}.`
  // So the command that began a migration can be given again once that has finished.
  if (applied.text !== to.text) throw new InvalidArgumentError(`${remembered} Nothing was changed.`)
  if (!plan.warnings.includes(remembered)) plan.warnings.push(remembered)
  return applied
}
