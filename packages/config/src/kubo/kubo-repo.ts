import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { MeasureDatastore, UnsupportedError } from '#core'
import { unlessGone } from '#disk'
import { ContentAddressedDatastore } from '#ipfs/blocks'
import { quote } from '#kit'
import { Fields } from '../spec/fields.js'
import { SpecFile } from '../spec/spec-file.js'
import { type BuiltInType, type Stack, StackBuilder } from '../spec/stack-builder.js'
import { flatfsAt, levelAt } from '../types/back-ends.js'
import { mountFrom } from '../types/wrappers.js'
import { checkDiskSpec, cleanMountPoint } from './disk-spec.js'
import { declareForeign } from './keep-kubo-out.js'
import { KuboLockDatastore } from './kubo-lock-datastore.js'

/** Before version 12, blocks were named by CID and not by multihash. */
const OLDEST_VERSION = 12
const NEWEST_VERSION = 18
const BLOCKS = '/blocks'

/** The stack that a Kubo repo's `Datastore.Spec` describes, with its blocks verified and its lock held. */
export async function buildKuboRepo(directory: string): Promise<Stack> {
  await checkVersion(directory)
  const file = await SpecFile.read(join(directory, 'config'))
  const root = new Fields(file).object('Datastore').object('Spec')

  const types = new Map<string, BuiltInType>([
    ['levelds', (spec) => levelAt(spec.path(), { kuboRepo: directory })],
    ['flatfs', (spec) => flatfsAt(spec.path(), { sync: spec.optional('sync', 'boolean') })],
    ['mount', (spec) => mountFrom(spec, cleanMountPoint)],
    ['measure', async (spec) => new MeasureDatastore(await spec.child(), { name: spec.optional('prefix', 'string') })],
    ['log', (spec) => spec.child()],
  ])
  const builder = new StackBuilder(directory, file.path, {
    types,
    strict: false,
    unknownType: (fields, type) =>
      new UnsupportedError(
        `${fields.locate('type')} is ${quote(type)}, which cairnstore cannot open. ` +
          `It opens Kubo repos made of ${[...types.keys()].join(', ')}. Nothing was changed.`,
      ),
  })
  const verified = new ContentAddressedDatastore(await builder.build(root), { prefix: BLOCKS })
  await checkDiskSpec(directory, root)
  declareForeign(verified)
  return { store: new KuboLockDatastore(verified, directory), paths: builder.paths }
}

async function checkVersion(directory: string): Promise<void> {
  const path = join(directory, 'version')
  const text = (await unlessGone(readFile(path, 'utf8')))?.trim()
  const version = Number(text)
  if (version >= OLDEST_VERSION && version <= NEWEST_VERSION) return
  throw new UnsupportedError(
    `${path} ${text === undefined ? 'is missing' : `says ${quote(text)}`}, and this cairnstore opens Kubo repos of ` +
      `versions ${OLDEST_VERSION} to ${NEWEST_VERSION}. Nothing was changed.`,
  )
}
