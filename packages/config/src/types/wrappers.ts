import {
  CacheDatastore,
  ChecksumDatastore,
  type Datastore,
  ExpiringDatastore,
  MeasureDatastore,
  MountDatastore,
  NamespaceDatastore,
  ReadOnlyDatastore,
  RetryDatastore,
} from '#core'
import { MirrorDatastore } from '#mirror'
import type { IndexDefinition, IndexField } from '#indexes'
import { messageOf, normalizePrefix, quote } from '#kit'
import type { Fields } from '../spec/fields.js'
import type { BuiltInType, SpecReader } from '../spec/stack-builder.js'

/** The types of the wrappers. */
export const WRAPPERS = {
  measure: async (spec) => new MeasureDatastore(await spec.child(), { name: spec.optional('name', 'string') }),
  mount: mountFrom,
  namespace: async (spec) => new NamespaceDatastore(await spec.child(), spec.required('prefix', 'string')),
  readonly: async (spec) => new ReadOnlyDatastore(await spec.child()),
  checksum: async (spec) => new ChecksumDatastore(await spec.child()),
  mirror: async (spec) => new MirrorDatastore(await spec.children()),
  cache: async (spec) =>
    new CacheDatastore(await spec.child(), {
      maxBytes: spec.required('maxBytes', 'number'),
      maxAgeMs: spec.fields.optionalBound('maxAgeMs'),
    }),
  expiring: async (spec) => new ExpiringDatastore(await spec.child(), { ttlMs: spec.optional('ttlMs', 'number') }),
  retry: async (spec) =>
    new RetryDatastore(await spec.child(), {
      attempts: spec.optional('attempts', 'number'),
      minDelayMs: spec.optional('minDelayMs', 'number'),
      maxDelayMs: spec.optional('maxDelayMs', 'number'),
    }),
  journal: async (spec) =>
    new (await import('#journal')).JournalDatastore(await spec.child(), {
      keepBytes: spec.optional('keepBytes', 'number'),
      maxBacklogBytes: spec.optional('maxBacklogBytes', 'number'),
    }),
  indexing: async (spec) =>
    new (await import('#indexes')).IndexingDatastore(await spec.child(), indexesOf(spec.fields.object('indexes'))),
  encrypted: async (spec) => {
    const keys = secretsOf(spec)
    return new (await import('#encryption')).EncryptedDatastore(await spec.child(), { keys })
  },
  compressed: async (spec) => new (await import('#compression')).CompressedDatastore(await spec.child()),
  blobs: async (spec) =>
    new (await import('#blobs')).BlobDatastore(await spec.child(), {
      pieceBytes: spec.optional('pieceBytes', 'number'),
      abandonedAfterMs: spec.optional('abandonedAfterMs', 'number'),
    }),
  'content-addressed': async (spec) =>
    new (await import('#ipfs/blocks')).ContentAddressedDatastore(await spec.child(), {
      prefix: spec.optional('prefix', 'string'),
      verifyReads: spec.optional('verifyReads', 'boolean'),
    }),
} satisfies Record<string, BuiltInType>

/** As in Kubo's spec, each of `mounts` is a store with one more field. */
export async function mountFrom(spec: SpecReader, clean = (point: string): string => point): Promise<Datastore> {
  const mounts = new Map<string, Datastore>()
  for (const mount of spec.fields.objects('mounts')) {
    const point = mountPointOf(mount, clean)
    if (mounts.has(point)) throw mount.refuse('mountpoint', `is ${quote(point)}, as an earlier mount's is.`)
    mounts.set(point, await spec.build(mount))
  }
  return new MountDatastore(Object.fromEntries(mounts))
}

function indexesOf(indexes: Fields): Record<string, IndexDefinition> {
  const fieldOf = (field: string | Fields): IndexField => {
    if (typeof field === 'string') return field
    const read = { path: field.required('path', 'string'), ignoreCase: field.optional('ignoreCase', 'boolean') }
    field.refuseOthers("an index's field")
    return read
  }
  const definitionOf = (index: Fields): IndexDefinition => {
    const definition = {
      prefix: index.required('prefix', 'string'),
      codec: index.required('codec', 'string') as IndexDefinition['codec'],
      fields: index.stringsOrObjects('fields').map(fieldOf),
      unique: index.optional('unique', 'boolean'),
      hashed: index.optional('hashed', 'boolean'),
      totals: index.optionalStrings('totals'),
      plaintextKeys: index.optional('plaintextKeys', 'boolean'),
    }
    index.refuseOthers('an index')
    // Such an index would be valid, and would silently hold nothing and keep nothing unique.
    const paths = definition.fields.map((field) => (typeof field === 'string' ? field : field.path))
    for (const [field, texts = []] of Object.entries({
      prefix: [definition.prefix],
      fields: paths,
      totals: definition.totals,
    })) {
      const padded = texts.find((text) => text !== text.trim())
      if (padded !== undefined) throw index.refuse(field, `has ${quote(padded)}, with white space at an end.`)
    }
    return definition
  }
  return Object.fromEntries(indexes.names().map((name) => [name, definitionOf(indexes.object(name))]))
}

function secretsOf(spec: SpecReader): Uint8Array[] {
  spec.refuseSecrets('keys')
  const texts = spec.secret('keysEnv').match(/[^\s,]+/g) ?? ['']
  return texts.map((text, index) => {
    if (/^[\w+/-]{43}=?$/.test(text)) return Buffer.from(text, 'base64')
    throw spec.fields.refuse(
      'keysEnv',
      `names a variable whose secret ${index + 1} is not 32 bytes in base64: it has ${text.length} characters. ` +
        'Give the 44 that `cairnstore keygen` prints, without quotes, and commas between secrets.',
    )
  })
}

function mountPointOf(mount: Fields, clean: (point: string) => string): string {
  const given = mount.required('mountpoint', 'string')
  // Such a mount would be valid, and the keys meant for it would silently land in another.
  if (given === '' || given.trim() !== given) {
    throw mount.refuse(
      'mountpoint',
      `is ${quote(given)}. It must be a prefix such as "/" or "/blocks", with no space around it.`,
    )
  }
  try {
    return normalizePrefix(clean(given)) || '/'
  } catch (error) {
    throw mount.refuse('mountpoint', `is no prefix: ${messageOf(error)}`)
  }
}
