import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { tempFolder } from '../../../test/support/folders.js'

/** A new folder whose cairnstore.json is this text or these bytes, or describes this store. */
export function folderWithSpec(spec) {
  const folder = tempFolder()
  const given = typeof spec === 'string' || spec instanceof Uint8Array
  writeFileSync(join(folder, 'cairnstore.json'), given ? spec : JSON.stringify({ version: 1, store: spec }, null, 2))
  return folder
}

export const level = (path = 'data') => ({ type: 'level', path })
export const flatfs = (path = 'blocks') => ({ type: 'flatfs', path })
export const memory = { type: 'memory' }
export const wrap = (type, child, fields = {}) => ({ type, ...fields, child })
export const mount = (mounts) => ({
  type: 'mount',
  mounts: Object.entries(mounts).map(([mountpoint, store]) => ({ mountpoint, ...store })),
})
