import { join, posix } from 'node:path'
import { Fields } from '../spec/fields.js'
import { SpecFile } from '../spec/spec-file.js'

const ADVICE =
  'Kubo refuses such a repo too. Nothing was changed. Undo the change to Datastore.Spec in config: ' +
  'datastore_spec says how the data lies on disk.'

/** Kubo resolves `.`, `..` and doubled slashes in a mount point. */
export function cleanMountPoint(given: string): string {
  return posix.resolve('/', given)
}

/** Refuses a config that puts other stores in other places than those that the repo was created with. */
export async function checkDiskSpec(directory: string, configured: Fields): Promise<void> {
  const inConfig = backEndsOf(configured)
  const onDisk = backEndsOf(new Fields(await SpecFile.read(join(directory, 'datastore_spec'))))
  for (const [own, others, otherFile] of [
    [inConfig, onDisk, 'datastore_spec'],
    [onDisk, inConfig, 'config'],
  ] as const) {
    const [, fields] = own.find(([layout]) => !others.some(([other]) => other === layout)) ?? []
    if (!fields) continue
    throw fields.refuse(
      undefined,
      `has no match in ${otherFile}, by its type, path, mountpoint and shardFunc. ${ADVICE}`,
    )
  }
}

/** Each back end, with all that Kubo compares of it. Wrappers and settings such as `sync` may change. */
function backEndsOf(fields: Fields, mountPoints: readonly string[] = []): [layout: string, fields: Fields][] {
  const type = fields.required('type', 'string')
  if (type === 'measure' || type === 'log') return backEndsOf(fields.object('child'), mountPoints)
  if (type === 'mount') {
    return fields
      .objects('mounts')
      .flatMap((mount) => backEndsOf(mount, [...mountPoints, cleanMountPoint(mount.required('mountpoint', 'string'))]))
  }
  const sharding = type === 'flatfs' ? fields.optional('shardFunc', 'string')?.trim() : undefined
  return [[JSON.stringify([mountPoints, type, fields.optional('path', 'string'), sharding]), fields]]
}
