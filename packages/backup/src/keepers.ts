import { isDeepStrictEqual } from 'node:util'
import { type Datastore, type WrappingDatastore, json } from '#core'
import { type RecordKeeper, type Route, covers, declarationsOf } from '#kit'
import { shownRoutesOf } from './reached.js'

/** Where a keeper stands in its stack, as far as that bears on what its records mean. */
export interface Position {
  name: string
  /** Where its keys show at the top. */
  prefix: string
  /** The wrappers above it, top first, that change values, keep records or choose among children. */
  beneath: string[]
  /** The prefixes within its own that other mounts take. */
  except: string[]
}

/** A wrapper in a stack whose hidden records describe the data. */
export interface Keeper {
  records: RecordKeeper
  position: Position
  route: Route
}

/**
 * The keepers in a stack, parents first. One that the stack shows only in part, as through a namespace, is left
 * out: its records also describe data that is not the stack's to save or replace.
 */
export function keepersOf(store: Datastore): Keeper[] {
  const routes = shownRoutesOf(store)
  return routes.flatMap((route) => {
    const { records } = declarationsOf(route.store)
    const { exact, inner, outer } = route.span
    if (!records || !exact || inner !== '') return []
    const mounted = routes
      .filter((other) => other.isBackEnd && !other.steps.some(({ parent }) => parent === route.store))
      .map(({ span }) => span.outer)
    const except = [...new Set(mounted)].filter((prefix) => prefix !== outer && covers(outer, prefix))
    return [{ records, route, position: { name: records.name, prefix: outer, beneath: above(route), except } }]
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
  const { name, prefix, beneath, except } = json.decode<Position>(bytes)
  const texts: unknown[] = Array.isArray(beneath) && Array.isArray(except) ? [name, prefix, ...beneath, ...except] : [0]
  if (texts.some((each) => typeof each !== 'string')) throw new TypeError('A field has the wrong type.')
  return { name, prefix, beneath, except }
}

function above({ steps }: Route): string[] {
  return steps.flatMap(({ parent, index, link }) => {
    const { records, backupName: name = parent.traits.type } = declarationsOf(parent)
    if (link.transformsValues || records) return [name]
    // A choice by prefix is in the position's own, and replicas hold the same.
    const isOnlyChild = (parent as WrappingDatastore).children.length === 1
    return isOnlyChild || link.prefixes || link.replica ? [] : [`${name}[${index}]`]
  })
}
