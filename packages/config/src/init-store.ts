import { mkdir, open, rename } from 'node:fs/promises'
import { join } from 'node:path'
import { type CallOptions, InvalidArgumentError } from '#core'
import { syncFolder } from '#disk'
import { asDatastoreError } from '#kit'
import { SPEC_NAME, kindOfFolder } from './folders.js'
import { checkArguments } from './open-stack.js'
import { DEFAULT_SPEC, buildOwnSpec } from './spec/own-spec.js'
import { SpecFile } from './spec/spec-file.js'
import type { StoreType } from './spec/store-spec.js'

/** Options of `initStore`. */
export interface InitStoreOptions extends CallOptions {
  /** As for `openStore`. */
  types?: Readonly<Record<string, StoreType>> | undefined
}

const OTHERS_STORES = { kubo: 'a Kubo repo', level: 'a LevelDB', flatfs: 'a flatfs' }

/**
 * Creates the back ends that the folder's cairnstore.json names and that are missing. Without a cairnstore.json, it
 * first creates the folder and a spec with a level store mounted at `/`. It leaves nothing open.
 *
 * @returns Where the spec is, and whether it is new.
 */
export async function initStore(
  directory: string,
  options: InitStoreOptions = {},
): Promise<{ spec: string; created: boolean }> {
  checkArguments(directory, options)
  const spec = join(directory, SPEC_NAME)
  try {
    const kind = await kindOfFolder(directory)
    if (kind === 'kubo' || kind === 'level' || kind === 'flatfs') {
      throw new InvalidArgumentError(
        `${directory} is ${OTHERS_STORES[kind]} already, and opens as it is, without init.`,
      )
    }
    const created = kind !== 'spec'
    const file = created ? new SpecFile(spec, DEFAULT_SPEC) : await SpecFile.read(spec)
    const { store } = await buildOwnSpec(directory, file, options.types)
    await mkdir(directory, { recursive: true })
    await store.open({ signal: options.signal, createIfMissing: true })
    try {
      // Last, so that a `data` folder that is someone else's leaves no spec behind.
      if (created) await writeSpec(directory, spec)
    } finally {
      await store.close()
    }
    return { spec, created }
  } catch (error) {
    throw asDatastoreError(error, directory, options.signal)
  }
}

async function writeSpec(directory: string, path: string): Promise<void> {
  const partial = `${path}.partial`
  const file = await open(partial, 'w')
  try {
    await file.writeFile(DEFAULT_SPEC)
    await file.sync()
  } finally {
    await file.close()
  }
  await rename(partial, path)
  await syncFolder(directory)
}
