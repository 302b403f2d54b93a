import { ChecksumDatastore } from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'
import { expect, test } from 'vitest'
import { contents } from '../support/values.js'
import sample from './samples/checksum/v1.json'

test('values in checksum format 1 are read', async () => {
  const child = new MemoryDatastore()
  for (const [key, hex] of Object.entries(sample)) await child.put(key, Buffer.from(hex, 'hex'))
  expect(await contents(new ChecksumDatastore(child))).toEqual({ '/empty': '', '/users/1': 'Ada', '/日/😀': 'wide' })
})
