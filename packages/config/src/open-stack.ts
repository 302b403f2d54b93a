import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { type Datastore, IOError, type OpenOptions } from '#core'
import { asDatastoreError, checkObject, checkOptions, checkType, checkWhole, invalid, quote } from '#kit'
import { SharedDatastore, type SharedOptions } from '#shared'
import { FOLDER_NAME, asCommand, locations, standInFor } from '#shared/internal'
import { findStack } from './find-stack.js'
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
}

/** Opens the stack that a folder holds, and creates nothing. */
export async function openStack(directory: string, options: StackOptions): Promise<OpenStack> {
  checkArguments(directory, options)
  const { types, halfRestored, shared: asked, isCommand, ...opening } = options
  const guest = isCommand ? await joinHolder(directory, opening) : undefined
  if (guest) return { opened: guest, store: guest }

  const stack = await findStack(directory, types).catch((error: unknown) => {
    throw asDatastoreError(error, directory)
  })
  for (const [store, path] of stack.paths) locations.set(store, path)
  const sharing = asked ?? stack.shared
  const settings = { ...(typeof sharing === 'object' && sharing), ...(isCommand && { [asCommand]: true }) }
  const shared = sharing ? new SharedDatastore(directory, () => stack.store, settings) : undefined
  const opened = shared ?? stack.store
  await opened.open({ ...opening, createIfMissing: false })
  const store = shared?.local ?? opened
  try {
    if (!halfRestored) await checkWhole(store, opening)
  } catch (error) {
    await opened.close().catch(() => {})
    throw error
  }
  return { opened, store }
}

/** It reads no spec, since the holder may have types that we lack, or may have built its stack in code. */
async function joinHolder(directory: string, options: OpenOptions): Promise<Datastore | undefined> {
  if (!existsSync(join(directory, FOLDER_NAME))) return undefined
  const guest = standInFor(directory)
  try {
    await guest.open(options)
    return guest
  } catch (error) {
    if (error instanceof IOError && error.transient) return undefined
    throw error
  }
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
