import { realpath } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { type OpenStack, isInside } from '#config/internal'
import { InvalidArgumentError } from '#core'
import { unlessGone } from '#disk'
import type { StoreInfo } from '#shared/internal'
import { describeStack } from '../joined.js'

/** Where a path leads, through any symbolic links, even if its last parts do not exist yet. */
export async function whereItLeads(path: string): Promise<string> {
  const whole = resolve(path)
  return (await unlessGone(realpath(path))) ?? join(await whereItLeads(dirname(whole)), basename(whole))
}

/**
 * The real paths of the stack's back ends, which import and export keep out of: even reading LevelDB's `LOCK` drops
 * its lock. Refuses a folder that lies in one.
 */
export async function foldersToAvoid(
  stack: OpenStack,
  directory: string,
  folder: string,
  real: string,
): Promise<string[]> {
  const within = ({ location, children }: StoreInfo): string[] => [location ?? [], ...children.map(within)].flat()
  const paths = await Promise.all(within(await describeStack(stack, directory, { measure: false })).map(whereItLeads))
  if (paths.some((path) => isInside(real, path))) {
    throw new InvalidArgumentError(`${folder} lies among the store's own files. Name a place outside them.`)
  }
  return paths
}

/** Opening one store twice would fail as "in use", and send the user looking for another process. */
export async function checkDifferent(from: string, to: string): Promise<void> {
  const [one, other] = await Promise.all([from, to].map((path) => realpath(path).catch(() => undefined)))
  if (one !== undefined && one === other) throw new InvalidArgumentError(`${from} and ${to} are the same store.`)
}
