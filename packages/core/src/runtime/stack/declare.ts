import { checkObject, invalid } from '../../contract/arguments.js'
import type { Datastore } from '../../contract/datastore.js'
import type { Declarations } from '../../contract/declarations.js'
import { InvalidArgumentError } from '../../contract/errors.js'
import { quote } from '../../contract/messages.js'
import { memberOf } from './member.js'

const OF_BACK_ENDS = {
  checksExpect: 'boolean',
  shared: 'boolean',
  dataVersion: 'function',
  wakesWatchers: 'boolean',
  foreign: 'boolean',
  processLock: 'object',
  checkOperations: 'function',
  tuning: 'object',
}
const TYPES: Record<string, string> = {
  ...OF_BACK_ENDS,
  ...{ checksRanges: 'boolean', expires: 'boolean', verifiesReads: 'boolean', records: 'object', backupName: 'string' },
  ...{ link: 'function', capture: 'function', afterJobs: 'function', afterSalvage: 'function' },
  ...{ remote: 'object', slices: 'object', encrypts: 'boolean', secrets: 'function' },
  ...{ defaultTtlMs: 'number', role: 'string', derivesRecords: 'string' },
}

/** For a store's constructor. Adds to what its base class has declared. */
export function declare(store: Datastore, declarations: Declarations): void {
  const member = memberOf(store)
  checkObject('declarations', declarations)
  for (const [name, value] of Object.entries(declarations)) {
    const type = member.children.length > 0 && name in OF_BACK_ENDS ? undefined : TYPES[name]
    // To ignore a misspelt one would give up the guarantee that it stands for.
    if (!type) throw new InvalidArgumentError(`The ${store.traits.type} store cannot declare ${quote(name)}.`)
    if (value === null || typeof value !== type) throw invalid(name, `of type ${type}`, value)
  }
  member.declared = Object.freeze({ ...member.declared, ...declarations })
  member.description = undefined
}

/** What this store itself has declared. To look through a stack, use `stackOf`. */
export function declarationsOf(store: Datastore): Readonly<Declarations> {
  return memberOf(store).declared
}
