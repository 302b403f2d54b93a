import { isDeepStrictEqual } from 'node:util'
import { z } from 'zod'
import type { Datastore } from '#core'
import {
  type Reach,
  type RecordKeeper,
  covers,
  hooksOf,
  isBackEnd,
  keptRecords,
  memberOf,
  reachesOf,
} from '#core/internal'

/** Where a keeper stands in its stack, as far as that bears on what its records mean. */
const position = z.object({
  name: z.string(),
  /** Where its keys show at the top. */
  prefix: z.string(),
  /** The wrappers above it, top first, that change values, keep records or choose among children. */
  beneath: z.array(z.string()),
  /** The prefixes within its own that other mounts take. */
  except: z.array(z.string()),
})

export type Position = z.infer<typeof position>

/** A wrapper in a stack whose hidden records describe the data. */
export interface Keeper {
  records: RecordKeeper
  position: Position
  reach: Reach
}

/**
 * The keepers in a stack, parents first. One that the stack shows only in part, as through a namespace, is left
 * out: its records also describe data that is not the stack's to save or replace.
 */
export function keepersOf(store: Datastore): Keeper[] {
  const reaches = reachesOf(memberOf(store))
  return reaches.flatMap((reach) => {
    const records = hooksOf(reach.member.store)[keptRecords]
    if (!records || !reach.exact || reach.inner !== '') return []
    const mounted = reaches
      .filter((other) => isBackEnd(other) && !other.route.steps.some(({ parent }) => parent === reach.member))
      .map(({ outer }) => outer)
    const except = [...new Set(mounted)].filter((prefix) => prefix !== reach.outer && covers(reach.outer, prefix))
    return [{ records, reach, position: { name: records.name, prefix: reach.outer, beneath: above(reach), except } }]
  })
}

/** Whether records that were saved in one position hold true in another. */
export function fits(saved: Position, target: Position): boolean {
  return (
    saved.name === target.name &&
    saved.prefix === target.prefix &&
    isDeepStrictEqual(saved.beneath, target.beneath) &&
    target.except.every((prefix) => saved.except.some((whole) => covers(whole, prefix)))
  )
}

export function encodePosition(saved: Position): Uint8Array {
  return Buffer.from(JSON.stringify(saved))
}

/** Throws for bytes that are not a position. */
export function decodePosition(bytes: Uint8Array): Position {
  return position.parse(JSON.parse(new TextDecoder().decode(bytes)))
}

function above({ route, member }: Reach): string[] {
  return route.steps.flatMap(({ parent, link }, index) => {
    const { type } = parent.store.traits
    if (link.transformsValues || hooksOf(parent.store)[keptRecords]) return [type]
    // A mount's choice is in the prefix, and the sides of a mirror hold the same.
    if (parent.children.length === 1 || type === 'mount' || type === 'mirror') return []
    return [`${type}[${parent.children.indexOf(route.steps[index + 1]?.parent ?? member)}]`]
  })
}
