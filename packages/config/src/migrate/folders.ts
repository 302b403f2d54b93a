// Where a migration puts the new back ends, and what becomes of the old ones.

import { existsSync, realpathSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import { type CallOptions, InvalidArgumentError } from '#core'
import { isUnder } from '#kit'
import { isInside } from '../folders.js'
import { type Part, hasKeys } from './parts.js'
import type { Progress } from './progress-file.js'

export interface Folders extends Pick<Progress, 'made' | 'renames' | 'doomed'> {
  /** Where each new back end is built whose path an old one still has. */
  staged: Map<string, string>
  leftBehind: string[]
}

/**
 * @param before - The back ends of the open old stack that are copied, and `after` those that they are copied to.
 * @param points - All the mount points of the old stack.
 */
export async function planFolders(
  directory: string,
  before: readonly Part[],
  after: readonly Part[],
  points: readonly string[],
  options: CallOptions & { keepOld?: boolean | undefined },
): Promise<Folders> {
  const folders: Folders = { staged: new Map(), made: [], renames: [], doomed: [], leftBehind: [] }
  const oldPaths = before.flatMap(({ home }) => home.paths).filter((path) => existsSync(path))
  for (const { home } of after) {
    if (home.paths.length === 0 && before.some((part) => part.home.id === home.id)) {
      throw refusal(
        `${home.name} has the old data, which cannot be rewritten in its place. Name another table or prefix.`,
      )
    }
    for (const path of home.paths) {
      const other = oldPaths.find((old) => old !== path && (isInside(path, old) || isInside(old, path)))
      if (other) throw refusal(`The new path ${path} overlaps ${other}, which has the old data. Choose another.`)
      if (oldPaths.includes(path) && isDiskOfItsOwn(path)) {
        throw refusal(`${path} is the top of a disk, so the new store cannot take its name. Choose another path.`)
      }
      if (oldPaths.includes(path)) folders.staged.set(path, `${realpathSync(path)}.migrating`)
      const built = folders.staged.get(path) ?? path
      if (built !== path || !existsSync(path)) folders.made.push(built)
    }
  }

  for (const part of before) {
    const mayGo = !options.keepOld && (await isCopiedWhole(part, points, options))
    if (part.home.paths.length === 0) folders.leftBehind.push(part.home.name)
    for (const path of part.home.paths.filter((each) => oldPaths.includes(each))) {
      const real = realpathSync(path)
      const staged = folders.staged.get(path)
      const goes = mayGo && isInside(real, realpathSync(directory)) && !isDiskOfItsOwn(path)
      // What is to be deleted gets another name first, so that no later store at this path can be hit.
      const aside = goes || staged ? freeName(`${real}.old`) : real
      if (aside !== real) folders.renames.push({ from: real, to: aside })
      if (staged) folders.renames.push({ from: staged, to: real })
      if (goes) folders.doomed.push(aside)
      else folders.leftBehind.push(`${part.home.type} ${aside}`)
    }
  }
  return folders
}

/** A back end may hold keys that the stack does not show: beside a namespace, beneath another mount, or another program's. */
async function isCopiedWhole(
  { layer, point, home }: Part,
  points: readonly string[],
  options: CallOptions,
): Promise<boolean> {
  const { span, route } = layer
  const isOpen = route.steps.every(({ link }) => link.replica?.().state !== 'unavailable')
  if (!isOpen || !span?.exact || span.inner !== '' || home.fields['ignoreOtherKeys'] === true) return false
  for (const other of points) {
    if (isUnder(other, point) && (await hasKeys(route.store, other.slice(point.length), options))) return false
  }
  return true
}

function isDiskOfItsOwn(path: string): boolean {
  const real = realpathSync(path)
  return statSync(real).dev !== statSync(dirname(real)).dev
}

function freeName(wanted: string): string {
  let name = wanted
  for (let number = 2; existsSync(name); number++) name = `${wanted}-${number}`
  return name
}

function refusal(message: string): InvalidArgumentError {
  return new InvalidArgumentError(`${message} Nothing was changed.`)
}
