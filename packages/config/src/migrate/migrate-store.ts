import { InvalidArgumentError } from '#core'
import { asDatastoreError, checkSelection, checkType } from '#kit'
import { SPEC_NAME, kindOfFolder } from '../folders.js'
import { checkArguments } from '../open-stack.js'
import type { MigrateOptions, MigrationPlan } from './types.js'

const FLAGS = ['dryRun', 'keepOld', 'appStopped', 'ignoreDeadlines'] as const

/**
 * Brings a folder's data from the spec that was last in force to the one that its cairnstore.json has now.
 *
 * Data that must move is copied and verified, the new stack is put in force in one step, and only then is the old data
 * deleted. That needs the app stopped. Killed at any moment, it leaves one of the two stores whole, and the same call
 * finishes the work. A change of indexes or settings alone moves nothing, and works beside a running app.
 */
export async function migrateStore(directory: string, options: MigrateOptions = {}): Promise<MigrationPlan> {
  checkArguments(directory, options)
  checkSelection('migrateStore', options, ['types', 'from', ...FLAGS, 'onPlan', 'onProgress'])
  for (const name of FLAGS) checkType(name, options[name], 'boolean')
  checkType('from', options.from, 'string')
  checkType('onPlan', options.onPlan, 'function')
  checkType('onProgress', options.onProgress, 'function')
  try {
    if ((await kindOfFolder(directory)) !== 'spec') {
      throw new InvalidArgumentError(`${directory} has no ${SPEC_NAME}. Name the folder whose spec you have edited.`)
    }
    // Loaded only now, since it needs backups, indexes and LevelDB's package.
    return await (await import('./run.js')).run(directory, options)
  } catch (error) {
    throw asDatastoreError(error, directory, options.signal)
  }
}
