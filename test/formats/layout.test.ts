import { readFileSync } from 'node:fs'
import { ChecksumDatastore, MountDatastore, NamespaceDatastore, check } from 'cairnstore'
import { EncryptedDatastore } from 'cairnstore/encryption'
import { JournalDatastore } from 'cairnstore/journal'
import { seal } from 'cairnstore/kit'
import { expect, test } from 'vitest'
import { MapDatastore } from '../conformance/map-datastore.js'
import { LAYOUT_KEY } from '../support/stored.js'
import { bytes } from '../support/values.js'

const SAMPLE = new Uint8Array(readFileSync(new URL('samples/layout/v1.record', import.meta.url)))

function backEndWith(record) {
  const backEnd = Object.assign(new MapDatastore({ durable: true }), { _sync() {} })
  backEnd.map
    .set(LAYOUT_KEY, record)
    .set('/k', seal('/k', bytes('v')))
    .set('/t/k', seal('/t/k', bytes('v')))
  return backEnd
}

test('the sample record has wrappers, secrets, a mount beside it and the mark of a replica', async () => {
  const backEnd = backEndWith(SAMPLE)
  await expect(backEnd.get('/k')).rejects.toThrow('is recorded with journal > checksum, and')
  const store = new JournalDatastore(new ChecksumDatastore(backEnd))
  await store.open({ readOnly: true })
  expect(await store.has('/k')).toBe(true)
  await expect(store.get('/blocks/k')).rejects.toThrow('"/blocks" lie in another store')
  const tenant = (byte) =>
    new EncryptedDatastore(new NamespaceDatastore(store, '/t'), { keys: [new Uint8Array(32).fill(byte)] })
  await expect(tenant(3).open()).rejects.toThrow('keys has only')
  await expect(check(tenant(2))).rejects.toThrow('may need a secret')
  expect(backEnd.map.get(LAYOUT_KEY)).toEqual(SAMPLE)

  const writable = new JournalDatastore(new ChecksumDatastore(backEndWith(SAMPLE)))
  await expect(writable.delete('/k')).rejects.toThrow('is a replica')
})

test('a record of a later version is refused untouched, whatever the options', async () => {
  const later = seal(LAYOUT_KEY, bytes('{"version":2}'))
  for (const wrap of [(store) => store, (store) => new MountDatastore({ '/': new ChecksumDatastore(store) })]) {
    for (const options of [{}, { salvage: true }, { acceptLayout: true }, { readOnly: true }]) {
      const backEnd = backEndWith(later)
      await expect(wrap(backEnd).open(options)).rejects.toMatchObject({ code: 'ERR_UNSUPPORTED' })
      expect(backEnd.map).toEqual(backEndWith(later).map)
    }
  }
})
