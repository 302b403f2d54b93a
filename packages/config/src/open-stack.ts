import type { OpenOptions } from '#core'
import { asDatastoreError, checkObject, checkOptions, checkType, checkWhole, invalid, quote } from '#kit'
import { findStack } from './find-stack.js'
import type { Stack } from './spec/stack-builder.js'
import type { StoreType } from './spec/store-spec.js'

/** All the ways to open a folder's stack. */
export interface StackOptions extends Omit<OpenOptions, 'createIfMissing'> {
  types?: Readonly<Record<string, StoreType>> | undefined
  /** Asks the stores to repair nothing as they open. */
  dryRun?: boolean | undefined
  /** For those who finish, or report on, a restore that was interrupted. */
  halfRestored?: boolean | undefined
}

/** Opens the stack that a folder holds, and creates nothing. */
export async function openStack(directory: string, options: StackOptions): Promise<Stack> {
  checkArguments(directory, options)
  const { types, halfRestored, ...opening } = options
  const stack = await findStack(directory, types).catch((error: unknown) => {
    throw asDatastoreError(error, directory)
  })
  await stack.store.open({ ...opening, createIfMissing: false })
  try {
    if (!halfRestored) await checkWhole(stack.store, opening)
  } catch (error) {
    await stack.store.close().catch(() => {})
    throw error
  }
  return stack
}

export function checkArguments(directory: string, options: StackOptions): void {
  if (typeof directory !== 'string' || directory === '')
    throw invalid('The directory', 'a path', directory || undefined)
  checkOptions(options)
  if (options.types === undefined) return
  checkObject('types', options.types)
  for (const [name, type] of Object.entries(options.types))
    checkType(`The type ${quote(name)}`, type ?? null, 'function')
}
