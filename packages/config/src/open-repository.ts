import { join } from 'node:path'
import { InvalidArgumentError } from '#core'
import { asDatastoreError } from '#kit'
import type { BackupRepository, Keep } from '#repository'
import { SPEC_NAME, isInside, kindOfFolder } from './folders.js'
import { checkArguments } from './open-stack.js'
import type { OpenStoreOptions } from './open-store.js'
import type { Fields } from './spec/fields.js'
import { buildOwnSpec, builderOf, partsOfSpec } from './spec/own-spec.js'
import { SpecFile } from './spec/spec-file.js'
import { type Home, located } from './spec/stack-builder.js'
import type { Types } from './spec/store-spec.js'

/**
 * The repository that `backups` describes in the folder's cairnstore.json. It needs none of the store's own data or
 * secrets, so it works in a new folder that has only the spec.
 */
export async function openRepository(
  directory: string,
  options: Pick<OpenStoreOptions, 'types'> = {},
): Promise<BackupRepository> {
  checkArguments(directory, options)
  const repository = await findRepository(directory, options.types)
  if (repository) return repository
  throw new InvalidArgumentError(
    `${directory} has no backup repository. Name a file instead, or add one to its ${SPEC_NAME}, as in ` +
      '"backups": { "store": { "type": "flatfs", "path": "/mnt/backups" } }.',
  )
}

/** The same, or `undefined` if the folder has no spec with `backups`. */
export async function findRepository(directory: string, types: Types): Promise<BackupRepository | undefined> {
  try {
    if ((await kindOfFolder(directory)) !== 'spec') return undefined
    const file = await SpecFile.read(join(directory, SPEC_NAME))
    const { backups } = partsOfSpec(file)
    return backups && (await build(directory, file, backups, types))
  } catch (error) {
    throw asDatastoreError(error, directory)
  }
}

async function build(directory: string, file: SpecFile, backups: Fields, types: Types): Promise<BackupRepository> {
  const storeFields = backups.object('store')
  const keep = backups.optionalObject('keep')
  const options = {
    keep: keep && keepOf(keep),
    recipients: backups.optionalStrings('recipients'),
    plaintext: backups.optional('plaintext', 'boolean'),
    every: backups.optional('every', 'string'),
    spec: file.text,
  }
  backups.refuseOthers('backups')

  const builder = builderOf(directory, file, types)
  const store = await builder.build(storeFields)
  const own = await buildOwnSpec(directory, file, types, { skipped: ['encrypted'] }).catch(() => undefined)
  for (const home of builder.homes.values()) {
    if (home.type === 'memory')
      throw backups.refuse('store', 'is in memory, so its backups would end with the process.')
    const data = [...(own?.spec.homes.values() ?? [])].find((other) => overlap(home, other))
    if (!data) continue
    throw backups.refuse(
      'store',
      `lies inside the store's own data, in ${data.name}. Give it a place of its own, best on another disk or machine.`,
    )
  }
  const { BackupRepository } = await import('#repository')
  try {
    return new BackupRepository(store, options)
  } catch (error) {
    throw located(error, backups)
  }
}

function keepOf(fields: Fields): Keep {
  const count = (name: string): number | undefined => fields.optional(name, 'number')
  const within = fields.optional('within', 'string')
  const keep = {
    within,
    last: count('last'),
    daily: count('daily'),
    weekly: count('weekly'),
    monthly: count('monthly'),
  }
  fields.refuseOthers('keep')
  return keep
}

function overlap(a: Home, b: Home): boolean {
  return a.id === b.id || a.paths.some((one) => b.paths.some((other) => isInside(one, other) || isInside(other, one)))
}
