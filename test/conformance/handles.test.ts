import { existsSync, readdirSync, readlinkSync } from 'node:fs'
import { expect, test } from 'vitest'
import { MountDatastore } from 'cairnstore'
import { FlatfsDatastore } from 'cairnstore/flatfs'
import { LevelDatastore } from 'cairnstore/level'
import { tempFolder } from '../support/folders.js'
import { bytes } from '../support/values.js'

const HANDLES = '/proc/self/fd'

/** The files and folders beneath this one that the process has open. */
function openIn(folder) {
  const links = readdirSync(HANDLES).map((name) => `${HANDLES}/${name}`)
  // The listing's own handle is gone by now.
  const targets = links.filter((link) => existsSync(link)).map((link) => readlinkSync(link))
  return targets.filter((target) => target.startsWith(folder)).sort()
}

test.runIf(existsSync(HANDLES)).each([
  ['level', LevelDatastore],
  ['flatfs', FlatfsDatastore],
])(
  'after 1,000 queries on %s are left early, the same handles are open, and close frees all',
  async (_name, BackEnd) => {
    const folder = tempFolder()
    const store = new MountDatastore({ '/': new BackEnd(folder) })
    await store.batch(['/A', '/B', '/C'].map((key) => ({ type: 'put', key, value: bytes(key) })))
    const before = openIn(folder)
    for (let round = 0; round < 1000; round++) {
      for await (const { key } of store.query({ ordered: round % 2 === 0 })) if (key) break
    }
    await expect.poll(() => openIn(folder), { timeout: 30_000 }).toEqual(before)
    await store.close()
    expect(openIn(folder)).toEqual([])
  },
)
