import { existsSync } from 'node:fs'
import { type Datastore, InvalidArgumentError, LayoutError, type OpenOptions } from '#core'
import { asDatastoreError, checkObject, checkOptions, checkType, checkWhole, invalid, quote, stackOf } from '#kit'
import type { SharedOptions } from '#shared'
import { findStack } from './find-stack.js'
import { SpecEdit } from './migrate/spec-edit.js'
import { holderIn, share } from './sharing.js'
import type { Stack } from './spec/stack-builder.js'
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
  /** With `isCommand`, for one that runs for ever. It holds a shared stack only while no app does, and locks no app out. */
  standsIn?: boolean | undefined
  /** The caller changes nothing, so the spec does not count as having been in force. */
  onlyReads?: boolean | undefined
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
  const { types: _types, halfRestored, shared: asked, isCommand, standsIn, onlyReads, forRestore, ...opening } = options
  // One that cannot build the stack, for lack of a secret or a type, can still be a guest.
  const mayHold = standsIn && (await findStack(directory, options).catch(() => undefined))?.shared
  const guest = isCommand && !opening.raw && !mayHold ? await holderIn(directory, opening) : undefined
  if (guest) return { opened: guest, store: guest, paths: new Map() }

  const asOurs = (error: unknown): never => {
    throw asDatastoreError(error, directory, options.signal)
  }
  const find = (): Promise<Stack> => findStack(directory, options).catch(asOurs)
  const stack = await find()
  const edit = opening.raw ? undefined : await SpecEdit.of(directory, stack, options).catch(asOurs)
  const sharing = !opening.raw && (asked ?? stack.shared)
  const shared = sharing ? await share(directory, stack, sharing === true ? {} : sharing, options) : undefined
  if (standsIn && !shared) checkLocksNobodyOut(directory, stack)
  const opened = shared ?? stack.store
  try {
    if (!forRestore) await edit?.checkBeforeOpening()
    await opened.open({ ...opening, createIfMissing: false })
    const store = (standsIn ? undefined : shared?.local) ?? opened
    if (!halfRestored && !opening.raw) await checkWhole(store, opening)
    await edit?.checkOpen(store)
    if (!onlyReads) await edit?.remember()
    return { opened, store, paths: stack.paths }
  } catch (error) {
    await opened.close().catch(() => {})
    if (
      !forRestore ||
      !(error instanceof LayoutError || (error instanceof InvalidArgumentError && hasLostAPart(stack)))
    )
      throw error
    // The restore opens it, once it has verified its backup.
    const { store, paths } = await find()
    return { opened: store, store, paths }
  }
}

function checkLocksNobodyOut(directory: string, { store }: Stack): void {
  const locked = stackOf(store).layers.find(
    ({ isBackEnd, shared, route }) => isBackEnd && !shared && route.store.traits.durable,
  )
  if (!locked) return
  throw new InvalidArgumentError(
    `One process at a time can open the ${locked.type} store of ${directory}, so a follower beside the app would ` +
      'keep the app out. Add "shared": true to its spec, or follow it in the app.',
  )
}

/** With none of its folders there, it is more likely the wrong place than a lost disk. */
function hasLostAPart({ paths }: Stack): boolean {
  return new Set([...paths.values()].map((path) => existsSync(path))).size === 2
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
