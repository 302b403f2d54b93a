import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { gunzipSync } from 'node:zlib'
import { ExpiringDatastore } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { BackupRepository } from 'cairnstore/repository'
import { expect, test } from 'vitest'
import { MapDatastore } from '../conformance/map-datastore.js'
import { LAYOUT_KEY } from '../support/stored.js'

const sample = (name) => readFileSync(new URL(`samples/${name}`, import.meta.url))
const identities = sample('backup/identity.txt')
  .toString()
  .match(/AGE-SECRET\S+/g)
const second = (count) => new Date(Date.parse('2027-01-01T00:00:00Z') + 1000 * count)

async function sampleRepository() {
  const disk = new MemoryDatastore()
  for (const [key, value] of Object.entries(JSON.parse(gunzipSync(sample('repository/v1.json.gz')).toString()))) {
    await disk.put(key, Buffer.from(value, 'base64'))
  }
  return new BackupRepository(disk)
}

test('the sample repository restores each of its moments, plain and encrypted', async () => {
  await using repository = await sampleRepository()
  expect((await repository.list()).spans).toEqual([
    { from: second(0), to: second(2) },
    { from: second(3), to: second(3) },
  ])
  expect(await repository.verify({ identities })).toMatchObject({ backups: 2, shipments: 2, opened: true })

  const large = createHash('shake256', { outputLength: 3000 }).digest('latin1')
  const first = [
    ['/a', '1', undefined],
    ['/expires', 'x', 4e12],
  ]
  const moments = [
    ['one', first],
    [
      'two',
      [
        ['/a', '2', undefined],
        ['/empty', '', undefined],
        ['/later', 'y', 5e12],
      ],
    ],
    ['one', [...first, ['/large', large, undefined]]],
    ['one', [...first, ['/large', large, undefined]]],
  ]
  for (const [count, wanted] of moments.entries()) {
    const copy = new JournalDatastore(new ExpiringDatastore(new MemoryDatastore()))
    await repository.restore(copy, { at: second(count), identities })
    const entries = (await copy.query().toArray()).map(({ key, value, expiresAt }) => [
      key,
      Buffer.from(value).toString('latin1'),
      expiresAt,
    ])
    expect([(await copy.head()).id, entries]).toEqual(wanted)
    expect(await copy.finalized()).toBe(count < 2 ? undefined : 1)
  }
})

test('the sample layout record has the id by which that repository knows its store', async () => {
  await using repository = await sampleRepository()
  const backEnd = new MapDatastore()
  backEnd.map.set(LAYOUT_KEY, new Uint8Array(sample('layout/v1-backups.record')))
  expect(await repository.backup(new JournalDatastore(new ExpiringDatastore(backEnd)))).toMatchObject({ entries: 0 })
})
