import { mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { gunzipSync } from 'node:zlib'
import { expect } from 'vitest'
import { briefs } from '../journal/support.js'
import { tempFolder } from './folders.js'
import { contents } from './values.js'

/** A file that a release wrote. `write.js`, beside it, shows what it holds. */
export const released = (name, release = '0.1.0') =>
  readFileSync(new URL(`../formats/samples/${release}/${name}`, import.meta.url))

export const unpacked = (name, release?) => JSON.parse(gunzipSync(released(`${name}.json.gz`, release)).toString())

/** Puts a release's folders on disk, and gives the path of a name among them. */
export function onDisk(files) {
  const folder = tempFolder()
  for (const [path, base64] of Object.entries(files)) {
    if (base64 === null) mkdirSync(join(folder, path))
    else writeFileSync(join(folder, path), base64, 'base64')
  }
  return (name) => join(folder, name)
}

const large = (hash) => hash.padEnd(20_000, '.')

/** What each journal among the samples has to tell from its token, which is from just after block 1. */
export async function expectChainSince(token, source) {
  expect(await briefs(source.changes({ from: token }))).toEqual([
    `data /blocks/2=2@2 /tip=2@2 /large=${large('2')}@2`,
    'checkpoint 2',
    'data /blocks/3a=3a@3 /tip=3a@3',
    'checkpoint 3',
    'rewind 2 /blocks/3a=-@2 /tip=2@2',
    'checkpoint 2',
    `data /blocks/3b=3b@3 /tip=3b@3 /large=${large('3b')}@3`,
    'checkpoint 3',
  ])
}

export async function expectRollback(journal) {
  await expect(journal.rollbackTo(0)).rejects.toMatchObject({ code: 'ERR_FINALITY' })
  await journal.rollbackTo(1)
  expect(await contents(journal, { prefix: '/blocks' })).toEqual({ '/blocks/1': '1' })
  expect(await contents(journal)).toMatchObject({ '/tip': '1', '/large': large('1') })
}
