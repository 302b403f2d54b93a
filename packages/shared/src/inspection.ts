// What the command asks about a stack, be it its own or a holder's.

import { relative, resolve, sep } from 'node:path'
import {
  type CallOptions,
  type Datastore,
  InvalidArgumentError,
  type Traits,
  UnsupportedError,
  type WrappingDatastore,
  diskUsage,
  isPersistentDatastore,
} from '#core'
import type { JournalDatastore } from '#journal'
import {
  type Layer,
  type LayoutEntry,
  type Route,
  declarationsOf,
  layoutSiteOf,
  messageOf,
  normalizePrefix,
  quote,
  stackOf,
} from '#kit'

/** One store of the stack, as `--json` prints it. */
export interface StoreInfo extends Traits {
  /** Its mount point, namespace or number in its parent. */
  label?: string | undefined
  location?: string | undefined
  capabilities: string[]
  /** Of this store and all beneath it. */
  diskUsage?: number
  /** Why it cannot be used, or measured. */
  problem?: string | undefined
  /** Of a back end that has a layout record: what that says. */
  layout?: readonly LayoutEntry[] | 'damaged'
  /** Of a wrapper that has secrets: their ids, the newest first. */
  secrets?: readonly string[]
  children: StoreInfo[]
}

const CAPABILITIES = ['check', 'scrub', 'gc', 'diskUsage']

/** The file or folder of each store that a spec made. Any other is asked for its `path`. */
export const locations = new WeakMap<Datastore, string>()

/** @param options - With `relativeTo`, a location is given as from that folder if it lies inside, and else whole. */
export async function describe(
  store: Datastore,
  options: CallOptions & { measure: boolean; relativeTo?: string },
  problem?: string,
): Promise<StoreInfo> {
  const { signal, measure, relativeTo } = options
  const path: unknown = locations.get(store) ?? Reflect.get(store, 'path')
  const node: StoreInfo = {
    ...store.traits,
    location: typeof path !== 'string' ? undefined : relativeTo === undefined ? path : seenFrom(relativeTo, path),
    capabilities: CAPABILITIES.filter((name) => typeof Reflect.get(store, name) === 'function'),
    problem,
    children: [],
  }
  for (const [index, child] of ((store as Partial<WrappingDatastore>).children ?? []).entries()) {
    const link = declarationsOf(store).link?.(index)
    const replica = link?.replica?.()
    const closed = replica?.state === 'unavailable' ? `it is a side of a ${node.type}. ${replica.reason}` : undefined
    node.children.push({ label: link?.label, ...(await describe(child, options, problem ?? closed)) })
  }
  if (problem !== undefined || !measure) return node
  try {
    const secrets = await declarationsOf(store).secrets?.()
    if (secrets) node.secrets = secrets
    const layout = await layoutSiteOf(stackOf(store).layers[0] as Layer, { signal })?.read(true)
    if (layout?.isDamaged || layout?.entries[0]) node.layout = layout.isDamaged ? 'damaged' : layout.entries
    // A spec is a tree, so a sum counts nothing twice, and no folder or bucket is measured again for each parent.
    const sizes = node.children.flatMap((child) => child.diskUsage ?? [])
    if (isPersistentDatastore(store)) node.diskUsage = await diskUsage(store, { signal })
    else if (sizes.length > 0) node.diskUsage = sizes.reduce((sum, size) => sum + size)
  } catch (error) {
    signal?.throwIfAborted()
    node.problem = messageOf(error)
  }
  return node
}

function seenFrom(folder: string, path: string): string {
  const inside = relative(folder, path)
  return inside.split(sep)[0] === '..' ? resolve(path) : inside || '.'
}

/** The journal that records all of the stack, or the one mounted at `mountPoint`, with the mount points that it leaves out. */
export function findJournal(
  store: Datastore,
  directory: string,
  mountPoint: string | undefined,
): { journal: JournalDatastore; readOnly: boolean; leftOut: string[] } {
  const stack = stackOf(store)
  const all = stack.layers.filter(({ role, remote }) => role === 'journal' && !remote)
  const wanted = mountPoint === undefined ? undefined : normalizePrefix(mountPoint) || '/'
  const [found, ...others] = all.filter(({ route }) => wanted === undefined || mountPointOf(route) === wanted)
  const within = found ? undefined : stack.layers.find(({ role, remote }) => role === 'journal' && remote)
  if (within) {
    throw new UnsupportedError(
      `The journal of ${directory} lies within another shared store, ${within.route.path}. Read it through that store.`,
    )
  }
  if (!found) {
    throw new InvalidArgumentError(
      `${directory} has no journal${wanted === undefined ? '' : ` at ${quote(wanted)}`}. ` +
        'To keep one, wrap the store in {"type": "journal", "child": ...} in its spec.',
    )
  }

  // Beneath these, the journal holds encoded values, or is one copy of several.
  const above = stack.above(found).find(({ does }) => does === 'encodes the values' || does === 'keeps several copies')
  if (above) {
    throw new UnsupportedError(
      `The journal at ${found.route.path} lies beneath a ${above.type} wrapper, so it does not show the store as ` +
        'it is. The journal has to lie above that wrapper.',
    )
  }
  if (others.length > 0) {
    const choices = all.map(({ route }) => quote(mountPointOf(route))).join(', ')
    throw new InvalidArgumentError(
      `${directory} has journals at ${choices}. Choose one with --journal, or the option journal.`,
    )
  }
  const beside = stack.layers.filter((layer) => layer.isBackEnd && layer.span && !stack.above(layer).includes(found))
  const leftOut = [...new Set(beside.map(({ span }) => span?.outer || '/'))]
  if (wanted !== undefined || leftOut.length === 0)
    return { journal: found.route.store as JournalDatastore, readOnly: found.route.readOnly, leftOut }
  const at = quote(mountPointOf(found.route))
  throw new InvalidArgumentError(
    `The journal at ${at} in ${directory} does not record the keys that are mounted at ${leftOut.map(quote).join(', ')}. ` +
      `To leave those out, give --journal ${at}, or the option journal.`,
  )
}

function mountPointOf({ steps }: Route): string {
  return steps.map(({ link }) => link.prefixes?.outer ?? '').join('') || '/'
}
