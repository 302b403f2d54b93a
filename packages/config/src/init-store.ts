import { mkdir } from 'node:fs/promises'
import { join } from 'node:path'
import { type CallOptions, InvalidArgumentError } from '#core'
import { asDatastoreError, checkType, quote } from '#kit'
import { SPEC_NAME, kindOfFolder, writeWhole } from './folders.js'
import { hasChecksums } from './has-checksums.js'
import { SpecEdit, rememberSpec } from './migrate/spec-edit.js'
import { checkArguments } from './open-stack.js'
import { holderIn } from './sharing.js'
import { DEFAULT_FOLDER, buildOwnSpec, defaultSpec } from './spec/own-spec.js'
import { SpecFile } from './spec/spec-file.js'
import type { StoreType } from './spec/store-spec.js'

/** Options of `initStore`. */
export interface InitStoreOptions extends CallOptions {
  /** As for `openStore`. */
  types?: Readonly<Record<string, StoreType>> | undefined
  /** Put `"shared": true` in the new spec. A spec that is there is never changed, and must have it already. */
  shared?: boolean | undefined
  /** As for `openStore`. */
  acceptLayout?: boolean | undefined
  /** The back end of the new spec. Default: `level`. A spec that is there must name it already. */
  engine?: 'level' | 'sqlite' | 'lmdb' | undefined
}

const ENGINES = ['level', 'sqlite', 'lmdb']

const OTHERS_STORES = {
  kubo: 'a Kubo repo',
  level: 'a LevelDB',
  flatfs: 'a flatfs',
  sqlite: 'a SQLite store',
  lmdb: 'an LMDB store',
}

/**
 * Creates the back ends that the folder's cairnstore.json names and that are missing. Without a cairnstore.json, it
 * first creates the folder and a spec with one back end mounted at `/`. It leaves nothing open.
 *
 * A new store verifies its reads: LevelDB lies beneath a checksum, and SQLite and LMDB have their own. If the back end
 * holds data already, the spec has a checksum only if a sample of that data has.
 *
 * @returns Where the spec is, and whether it is new. `unverified` is set if a new spec's reads are not verified.
 */
export async function initStore(
  directory: string,
  options: InitStoreOptions = {},
): Promise<{ spec: string; created: boolean; unverified?: true }> {
  checkArguments(directory, options)
  checkType('shared', options.shared, 'boolean')
  const { engine } = options
  checkType('engine', engine, 'string')
  if (engine !== undefined && !ENGINES.includes(engine)) {
    throw new InvalidArgumentError(`The engine ${quote(engine)} is unknown. The engines are ${ENGINES.join(', ')}.`)
  }
  const spec = join(directory, SPEC_NAME)
  try {
    const kind = await kindOfFolder(directory)
    if (kind !== 'spec' && kind !== 'missing' && kind !== 'other') {
      throw new InvalidArgumentError(
        `${directory} is ${OTHERS_STORES[kind]} already, and opens as it is, without init.`,
      )
    }
    const created = kind !== 'spec'
    // A holder has all of its back ends open.
    const guest = created ? undefined : await holderIn(directory, { signal: options.signal })
    await guest?.close()
    if (guest && !options.shared && !engine) return { spec, created }
    const textWith = (checksum: boolean): string => defaultSpec(engine ?? 'level', options.shared === true, checksum)
    const file = created ? new SpecFile(spec, textWith(false)) : await SpecFile.read(spec)
    const stack = await buildOwnSpec(directory, file, options.types)
    const { store, shared, types } = stack
    if (options.shared && !shared) {
      throw new InvalidArgumentError(
        `${spec} is there already. To share its stack, add "shared": true beside its "version".`,
      )
    }
    if (engine && !created && !types.has(engine)) {
      throw new InvalidArgumentError(
        `${spec} is there already, and has no ${engine} store. To change engines, edit it and run cairnstore migrate.`,
      )
    }
    if (guest) return { spec, created }
    await mkdir(directory, { recursive: true })
    const edit = created ? undefined : await SpecEdit.of(directory, stack, options)
    await edit?.checkBeforeOpening()
    await store.open({ signal: options.signal, acceptLayout: options.acceptLayout, createIfMissing: true })
    try {
      await edit?.checkOpen(store)
      await edit?.remember()
      if (!created) return { spec, created }
      const isLevel = (engine ?? 'level') === 'level'
      const found = await hasChecksums(store, join(directory, DEFAULT_FOLDER), { signal: options.signal })
      // Last, so that a `data` folder that is someone else's leaves no spec behind.
      const text = textWith(found ?? isLevel)
      await writeWhole(spec, text, `${spec}.partial`)
      await rememberSpec(directory, text)
      return isLevel && found === false ? { spec, created, unverified: true } : { spec, created }
    } finally {
      await store.close()
    }
  } catch (error) {
    throw asDatastoreError(error, directory, options.signal)
  }
}
