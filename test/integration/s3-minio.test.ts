import { check, scrub } from 'cairnstore'
import { S3Datastore } from 'cairnstore/s3'
import { expect, test } from 'vitest'
import { useMinio } from '../support/servers.js'
import { contents } from '../support/values.js'
import { RULED_OUT, testConformance } from './postgres-and-s3.js'
import { s3Helpers, testAbandonedUploads } from './servers/s3.js'
import { put, shareAmongFour } from './servers/sharing.js'

const server = useMinio()
const { optionsFor, storeWith, nameOf, upload, download } = s3Helpers(server)

test('a batch deletes two keys', async () => {
  const store = storeWith()
  await store.batch([put('/a'), put('/b'), put('/c')])
  await store.batch(['/a', '/b'].map((key) => ({ type: 'delete', key })))
  expect(await contents(store)).toEqual({ '/c': '/c' })
})

testAbandonedUploads(server)

test('a salvage sets a changed object aside', async () => {
  const options = optionsFor()
  const store = storeWith(options)
  await store.batch([put('/a'), put('/b')])
  await upload(nameOf(options, '/a'), 'changed')
  const { findings } = await scrub(store, { salvage: true })
  expect(await download(findings[0].file)).toBe('changed')
  expect(await contents(store)).toEqual({ '/b': '/b' })
  await check(store)
})

test('the jobs of four processes never overlap', async () => {
  const options = optionsFor({ leaseMs: 10_000 })
  await shareAmongFour(storeWith(options), { ...options, writes: 10 })
})

testConformance(({ id }) => new S3Datastore(optionsFor({ prefix: id, shared: false })), 0.1, RULED_OUT.s3)
