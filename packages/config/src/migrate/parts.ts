// What two specs have in common, mount by mount.

import type { CallOptions, Datastore } from '#core'
import { describeWrappers } from '#core/internal'
import { type Layer, type LayoutEntry, isUnder, layoutFactsOf, quote, stackOf } from '#kit'
import type { Home, Stack } from '../spec/stack-builder.js'

/** One back end of a spec, with the wrappers that its data depends on. */
export interface Part {
  home: Home
  layer: Layer
  /** The mount point at which its keys show. */
  point: string
  wrappers: LayoutEntry[]
  /** All else that says where a key lies, and in which form. */
  placing: string
}

export function partsOf({ store, spec }: Stack): Part[] {
  const stack = stackOf(store)
  return stack.layers.flatMap((layer) => {
    const home = spec?.homes.get(layer.route.store)
    const { span } = layer
    if (!home || !span) return []
    const wrappers = layoutFactsOf(layer)?.entries.filter(({ kind }) => kind !== 'mount') ?? []
    // The layout does not record how a wrapper maps keys, so beneath such a wrapper any change of the stack counts.
    const placing = JSON.stringify([span, span.exact || layer.path])
    return [{ home, layer, point: span.outer, wrappers, placing }]
  })
}

export function holdsData({ home }: Part): boolean {
  return home.type !== 'memory'
}

/** Whether both stacks have the same back ends beneath the same wrappers, as far as their data is concerned. */
export function areAlike(before: readonly Part[], after: readonly Part[]): boolean {
  const isIn = (part: Part): boolean =>
    after.some((other) => readsAlike(part, other) && spell(part.wrappers) === spell(other.wrappers))
  return before.length === after.length && before.every(isIn)
}

/** The ids of the back ends whose data can stay where it is. `old` is open, and says which keys would change mounts. */
export async function keptHomes(
  before: readonly Part[],
  after: readonly Part[],
  old: Datastore,
  options: CallOptions,
): Promise<Set<string>> {
  const [was, is] = [before, after].map((parts) => parts.map(({ point }) => point)) as [string[], string[]]
  const moved: string[] = []
  for (const point of new Set([...was, ...is])) {
    if (was.includes(point) !== is.includes(point) && (await hasKeys(old, point, options))) moved.push(point)
  }
  const stays = ({ point }: Part): boolean => {
    const [own, next] = [before, after].map((parts) => parts.filter((part) => part.point === point)) as [Part[], Part[]]
    const isSame = own.length === next.length && own.every((part) => next.some((other) => readsAlike(part, other)))
    return isSame && !moved.some((other) => isUnder(other, point))
  }
  return new Set(before.flatMap((part) => (holdsData(part) && stays(part) ? part.home.id : [])))
}

export async function hasKeys(store: Datastore, prefix: string, options: CallOptions): Promise<boolean> {
  const first = await store.queryKeys({ prefix, ordered: false, limit: 1 }, { ...options, withBlobs: true }).toArray()
  return first.length > 0
}

/** Such as `checksum > level repo/data at "/users"`. */
export function describePart({ home, point, wrappers }: Part): string {
  const above = wrappers.length > 0 ? `${describeWrappers(wrappers.map((each) => ({ ...each, outer: '' })))} > ` : ''
  return `${above}${home.name}${point ? ` at ${quote(point)}` : ''}`
}

/**
 * Whether the new part can read the old part's data in place. A journal or indexes may come and go, and a secret may be
 * added.
 */
function readsAlike(before: Part, after: Part): boolean {
  const isInBoth = ({ kind, type }: LayoutEntry): boolean =>
    kind === 'encoder' || [before, after].every(({ wrappers }) => wrappers.some((other) => other.type === type))
  const secretsOf = ({ wrappers }: Part): string[] => wrappers.flatMap(({ secrets = [] }) => secrets)
  return (
    before.home.id === after.home.id &&
    before.placing === after.placing &&
    spell(before.wrappers.filter(isInBoth)) === spell(after.wrappers.filter(isInBoth)) &&
    secretsOf(before).every((id) => secretsOf(after).includes(id))
  )
}

function spell(wrappers: readonly LayoutEntry[]): string {
  return JSON.stringify(wrappers.map(({ type, prefix, outer }) => [type, prefix, outer]))
}
