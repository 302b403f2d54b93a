import { realpath } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { type Node, findNodeAtLocation } from 'jsonc-parser'
import { ChecksumDatastore, type Datastore, InvalidArgumentError } from '#core'
import { SPEC_NAME, kindOfFolder } from './folders.js'
import { keepKuboOut } from './kubo/keep-kubo-out.js'
import { buildOwnSpec } from './spec/own-spec.js'
import { SpecFile } from './spec/spec-file.js'
import type { Stack } from './spec/stack-builder.js'
import type { Types } from './spec/store-spec.js'
import { flatfsAt, levelAt, lmdbAt, sqliteAt } from './types/back-ends.js'

/** The stack that a folder holds, unopened. It reads, and changes nothing. */
export async function findStack(
  directory: string,
  { types, raw = false }: { types?: Types; raw?: boolean | undefined } = {},
): Promise<Stack> {
  const bare = async (backEnd: Datastore): Promise<Stack> => {
    const store = !raw && (await liesBeneathChecksum(directory)) ? new ChecksumDatastore(backEnd) : backEnd
    return keepKuboOut({ store, paths: new Map([[backEnd, directory]]) })
  }
  const kind = await kindOfFolder(directory)
  switch (kind) {
    case 'spec':
      return buildOwnSpec(
        directory,
        await SpecFile.read(join(directory, SPEC_NAME)),
        types,
        raw ? { raw, skipped: ['encrypted'] } : {},
      )
    case 'kubo':
      return (await import('./kubo/kubo-repo.js')).buildKuboRepo(directory)
    case 'level':
      return bare(await levelAt(directory))
    case 'flatfs':
      return bare(await flatfsAt(directory))
    case 'sqlite':
      return bare(await sqliteAt(directory))
    case 'lmdb':
      return bare(await lmdbAt(directory))
    case 'missing':
      throw new InvalidArgumentError(`${directory} does not exist. Check the path, or run \`cairnstore init\` on it.`)
    case 'other':
      throw new InvalidArgumentError(
        `${directory} is not a store: it has no ${SPEC_NAME}, and is no Kubo repo, and no back end's folder. ` +
          'Check the path, or run `cairnstore init` on it.',
      )
  }
}

/**
 * Whether the spec beside this folder puts a checksum right above it, as `init` does. Without that wrapper, each value
 * would be read with its checksum in front.
 */
async function liesBeneathChecksum(directory: string): Promise<boolean> {
  const folder = await realpath(directory)
  const parent = dirname(folder)
  const namesIt = (node: Node): boolean => {
    const path: unknown = findNodeAtLocation(node, ['child', 'path'])?.value
    const isChecksum = findNodeAtLocation(node, ['type'])?.value === 'checksum'
    return (
      (isChecksum && typeof path === 'string' && resolve(parent, path) === folder) || !!node.children?.some(namesIt)
    )
  }
  // A back end's folder opens whatever state the spec is in.
  const file = await SpecFile.read(join(parent, SPEC_NAME)).catch(() => undefined)
  return file !== undefined && namesIt(file.root)
}
