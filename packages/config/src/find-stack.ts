import { join } from 'node:path'
import { type Datastore, InvalidArgumentError } from '#core'
import { SPEC_NAME, kindOfFolder } from './folders.js'
import { keepKuboOut } from './kubo/keep-kubo-out.js'
import { buildOwnSpec } from './spec/own-spec.js'
import { SpecFile } from './spec/spec-file.js'
import type { Stack } from './spec/stack-builder.js'
import type { StoreType } from './spec/store-spec.js'
import { flatfsAt, levelAt, lmdbAt, sqliteAt } from './types/back-ends.js'

/** The stack that a folder holds, unopened. It reads, and changes nothing. */
export async function findStack(directory: string, types?: Readonly<Record<string, StoreType>>): Promise<Stack> {
  const kind = await kindOfFolder(directory)
  switch (kind) {
    case 'spec':
      return buildOwnSpec(directory, await SpecFile.read(join(directory, SPEC_NAME)), types)
    case 'kubo':
      return (await import('./kubo/kubo-repo.js')).buildKuboRepo(directory)
    case 'level':
      return bare(directory, await levelAt(directory))
    case 'flatfs':
      return bare(directory, await flatfsAt(directory))
    case 'sqlite':
      return bare(directory, await sqliteAt(directory))
    case 'lmdb':
      return bare(directory, await lmdbAt(directory))
    case 'missing':
      throw new InvalidArgumentError(`${directory} does not exist. Check the path, or run \`cairnstore init\` on it.`)
    case 'other':
      throw new InvalidArgumentError(
        `${directory} is not a store: it has no ${SPEC_NAME}, and is no Kubo repo, and no back end's folder. ` +
          'Check the path, or run `cairnstore init` on it.',
      )
  }
}

function bare(directory: string, backEnd: Datastore): Promise<Stack> {
  return keepKuboOut({ store: backEnd, paths: new Map([[backEnd, directory]]) })
}
