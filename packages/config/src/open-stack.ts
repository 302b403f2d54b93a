import type { Datastore, OpenOptions } from '#core'
import { asDatastoreError, checkObject, checkOptions, checkType, checkWhole, invalid, quote } from '#kit'
import type { SharedOptions } from '#shared'
import { findStack } from './find-stack.js'
import { holderIn, share } from './sharing.js'
import type { StoreType } from './spec/store-spec.js'

/** All the ways to open a folder's stack. */
export interface StackOptions extends Omit<OpenOptions, 'createIfMissing'> {
  types?: Readonly<Record<string, StoreType>> | undefined
  /** Asks the stores to repair nothing as they open. */
  dryRun?: boolean | undefined
  /** For those who finish, or report on, a restore that was interrupted. */
  halfRestored?: boolean | undefined
  shared?: boolean | SharedOptions | undefined
  /** It joins any holder that there is, and never takes over from one. */
  isCommand?: boolean | undefined
}

/** A folder's open stack. */
export interface OpenStack {
  /** What was opened, and is to be closed. */
  opened: Datastore
  /** The real stack, unless another process holds it. */
  store: Datastore
  /** The file or folder of each store that has one, unless another process holds the stack. */
  paths: ReadonlyMap<Datastore, string>
}

/** Opens the stack that a folder holds, and creates nothing. */
export async function openStack(directory: string, options: StackOptions): Promise<OpenStack> {
  checkArguments(directory, options)
  const { types, halfRestored, shared: asked, isCommand, ...opening } = options
  const guest = isCommand ? await holderIn(directory, opening) : undefined
  if (guest) return { opened: guest, store: guest, paths: new Map() }

  const stack = await findStack(directory, types).catch((error: unknown) => {
    throw asDatastoreError(error, directory)
  })
  const sharing = asked ?? stack.shared
  const shared = sharing ? await share(directory, stack, sharing === true ? {} : sharing, isCommand) : undefined
  const opened = shared ?? stack.store
  await opened.open({ ...opening, createIfMissing: false })
  const store = shared?.local ?? opened
  try {
    if (!halfRestored) await checkWhole(store, opening)
  } catch (error) {
    await opened.close().catch(() => {})
    throw error
  }
  return { opened, store, paths: stack.paths }
}

export function checkArguments(directory: string, options: StackOptions): void {
  if (typeof directory !== 'string' || directory === '')
    throw invalid('The directory', 'a path', directory || undefined)
  checkOptions(options)
  if (typeof options.shared === 'object') checkObject('shared', options.shared)
  else checkType('shared', options.shared, 'boolean')
  if (options.types === undefined) return
  checkObject('types', options.types)
  for (const [name, type] of Object.entries(options.types))
    checkType(`The type ${quote(name)}`, type ?? null, 'function')
}
