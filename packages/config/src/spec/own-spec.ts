import { UnsupportedError } from '#core'
import { quote } from '#kit'
import { keepKuboOut } from '../kubo/keep-kubo-out.js'
import { BACK_ENDS } from '../types/back-ends.js'
import { SERVERS } from '../types/servers.js'
import { WRAPPERS } from '../types/wrappers.js'
import { Fields } from './fields.js'
import type { SpecFile } from './spec-file.js'
import { type BuiltInType, type Stack, StackBuilder, type Variation } from './stack-builder.js'
import type { Types } from './store-spec.js'

const VERSION = 1

/** Where the default spec puts its back end. */
export const DEFAULT_FOLDER = 'data'

/** What `init` writes into a folder that has no spec. */
export function defaultSpec(engine: string, shared: boolean, checksum: boolean): string {
  const backEnd = `"type": "${engine}", "path": "${DEFAULT_FOLDER}"`
  return `{
  "version": ${VERSION},${shared ? '\n  "shared": true,' : ''}
  "store": {
    "type": "mount",
    "mounts": [{ "mountpoint": "/", ${checksum ? `"type": "checksum", "child": { ${backEnd} }` : backEnd} }]
  }
}
`
}

/** The stack that a cairnstore.json describes. An app's own types replace built-in ones of the same name. */
export async function buildOwnSpec(
  directory: string,
  file: SpecFile,
  ownTypes: Types = {},
  variation: Variation = {},
): Promise<Required<Omit<Stack, 'shared'>> & Stack> {
  const { store, shared } = partsOfSpec(file)
  const builder = builderOf(directory, file, ownTypes, variation)
  return {
    ...(await keepKuboOut({ store: await builder.build(store), paths: builder.paths })),
    types: builder.types,
    spec: { file, homes: builder.homes },
    shared,
  }
}

/** The fields at the top of a cairnstore.json. */
export function partsOfSpec(file: SpecFile): {
  store: Fields
  shared: boolean | undefined
  backups: Fields | undefined
} {
  const top = new Fields(file)
  const version = top.required('version', 'number')
  if (version !== VERSION) {
    throw new UnsupportedError(
      `${top.locate('version')} is ${version}, and this cairnstore reads only version ${VERSION}. Upgrade cairnstore.`,
    )
  }
  const parts = {
    store: top.object('store'),
    shared: top.optional('shared', 'boolean'),
    backups: top.optionalObject('backups'),
  }
  top.refuseOthers('the spec')
  return parts
}

export function builderOf(directory: string, file: SpecFile, ownTypes: Types, variation: Variation = {}): StackBuilder {
  const types = new Map<string, BuiltInType>(Object.entries({ ...BACK_ENDS, ...SERVERS, ...WRAPPERS, ...ownTypes }))
  return new StackBuilder(
    directory,
    file.path,
    {
      types,
      strict: true,
      unknownType: (fields, type) =>
        fields.refuse(
          'type',
          `is ${quote(type)}, which is unknown. The types are ${[...types.keys()].join(', ')}. ` +
            'To add your own, give the command --types <module>, or openStore the option types.',
        ),
    },
    variation,
  )
}
