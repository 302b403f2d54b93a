import { readFileSync } from 'node:fs'
import { ChecksumDatastore, MountDatastore, scrub } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { reportOf } from '../support/slices.js'

const { cursor, unknown } = JSON.parse(readFileSync(new URL('samples/job-cursor/v1.json', import.meta.url), 'utf8'))

/** Every value is damaged, so the findings show which keys a scrub came to. */
async function damaged() {
  const raw = new MemoryDatastore()
  await new ChecksumDatastore(raw).open()
  for (const key of ['/1', '/日', '/月']) await raw.put(key, new Uint8Array(70_000))
  return new MountDatastore({ '/a': new ChecksumDatastore(raw), '/b': new ChecksumDatastore(raw) })
}

test('the sample cursor of a job goes on where it stopped', async () => {
  const { findings } = await reportOf(scrub(await damaged(), { cursor }))
  expect(findings.map(({ key }) => key)).toEqual(['/b/月'])
})

test('a cursor of an unknown version is refused', async () => {
  await expect(scrub(await damaged(), { cursor: unknown })).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
})
