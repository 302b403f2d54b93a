import { appendFileSync, readFileSync } from 'node:fs'
import { scrub } from 'cairnstore'
import { expect, test } from 'vitest'
import { bytes, text } from '../../../test/support/values.js'
import { exposeLogs } from '../src/folder/expose-logs.js'
import { encodeLastSequence, readManifest } from '../src/format/manifest.js'
import { readRecords } from '../src/format/records.js'
import { copyOf, files, keyOf, level, log, manifest, noise, sizeOf, withBare } from './stores.js'

/** An open store whose manifest counts a write that is only in its log, as after any compaction beside traffic. */
async function compactedBesideWrites() {
  const store = level()
  await store.put('/large', noise(0, 20e6))
  for (let i = 0; i < 100; i++) await store.put(keyOf(i), bytes('old'))
  await expect.poll(async () => (await readManifest(manifest(store.path))).version.tables.length).toBe(1)
  // LevelDB deletes the old log a moment after the manifest has its table.
  await expect.poll(() => files(store.path, /\.log$/).length).toBe(1)
  return store
}

/** How many writes Kubo would drop: those in the log that are numbered below the manifest's last sequence. */
async function hidden(folder) {
  const { version } = await readManifest(manifest(folder))
  let count = 0
  await readRecords(log(folder), (batch) => void (count += Number(batch.readBigUInt64LE(0) <= version.lastSequence)))
  return count
}

test('close leaves no write in a log that the manifest takes to be in a table', async () => {
  const store = await compactedBesideWrites()
  expect(await hidden(store.path)).toBeGreaterThan(0)
  await store.close()
  expect(await hidden(store.path)).toBe(0)

  // Later writes must still get higher numbers than those in the log.
  await withBare(store.path, (db) => db.put(keyOf(99), 'new').then(() => db.compactRange('/', '0')))
  await store.open()
  expect((await scrub(store)).findings).toEqual([])
  expect((await store.getMany([keyOf(0), keyOf(99)])).map(text)).toEqual(['old', 'new'])
})

test('an edit that a full disk cut off is replaced', async () => {
  const folder = copyOf((await compactedBesideWrites()).path)
  const path = manifest(folder)
  appendFileSync(path, encodeLastSequence(2 ** 40, sizeOf(path)).subarray(0, -1))
  await exposeLogs(folder, Number(path.slice(-6)))
  expect(await hidden(folder)).toBe(0)
  expect(await readManifest(path)).toMatchObject({ end: readFileSync(path).length })
  expect(text(await level(folder).get(keyOf(0)))).toBe('old')
})
