import { join } from 'node:path'
import { ChecksumDatastore, MirrorDatastore } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { LmdbDatastore } from 'cairnstore/lmdb'
import { SqliteDatastore } from 'cairnstore/sqlite'

export const BACK_ENDS = {
  level: LevelDatastore,
  flatfs: FlatfsDatastore,
  sqlite: SqliteDatastore,
  lmdb: LmdbDatastore,
}

/** A stack's name lists its back ends: `level` is a bare one, `level+flatfs` a mirror of checksummed ones. */
export function sidesOf(name, location) {
  return name.split('+').map((type, index) => ({ type, folder: join(location, `disk-${index}`, type) }))
}

export function isMirror(name) {
  return name.includes('+')
}

/** Whether the back end keeps checksums itself, and any number of processes may open it. */
export function isEmbedded(type) {
  return type === 'sqlite' || type === 'lmdb'
}

export function createSide({ type, folder }, options) {
  const backEnd = new BACK_ENDS[type](folder, options)
  return isEmbedded(type) ? backEnd : new ChecksumDatastore(backEnd)
}

/** @param options - For each back end. */
export function createStack(name, location, options) {
  const sides = sidesOf(name, location)
  return isMirror(name)
    ? new MirrorDatastore(sides.map((side) => createSide(side, options)))
    : new BACK_ENDS[name](sides[0].folder, options)
}

/** What a mirror keeps on each side. */
export function isRecord(key) {
  return key.startsWith('/.cairnstore/')
}
