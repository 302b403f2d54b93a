import { gc } from 'cairnstore'
import { expect, test } from 'vitest'
import { NEW, OLD, encrypted, fill } from '../../packages/encryption/test/support.js'
import { usePostgres, useS3 } from '../support/servers.js'
import { bytes, contents } from '../support/values.js'
import { postgresHelpers } from './servers/postgres.js'
import { s3Helpers } from './servers/s3.js'

const [postgres, s3] = [usePostgres(), useS3()]

/** Rotates while `writer` puts every other key anew, from the far end. */
async function expectRotation(child, writer) {
  const data = await fill(encrypted(child, OLD), 300)
  const write = async (store) => {
    for (const key of Object.keys(data).reverse()) {
      if (/[02468]$/.test(key)) await store.put(key, bytes((data[key] = 'written meanwhile')))
    }
  }
  const [{ ran }] = await Promise.all([gc(encrypted(child, NEW, OLD)), write(encrypted(writer, NEW, OLD))])
  expect(ran[0].result.notes.at(-1)).toMatch(/^No value in this store needs/)
  expect(await contents(encrypted(child, NEW))).toEqual(data)
}

test("a rotation on PostgreSQL undoes no other instance's write", async () => {
  const { optionsFor, storeWith } = postgresHelpers(postgres)
  const options = optionsFor()
  await expectRotation(storeWith(options), storeWith(options))
})

test('a rotation on S3 undoes no write of another instance', async () => {
  const { optionsFor, storeWith } = s3Helpers(s3)
  const options = optionsFor()
  await expectRotation(storeWith(options), storeWith(options))
})

test('a rotation on an S3 server that ignores conditions is refused, and changes nothing', async () => {
  const { optionsFor, intercepted } = s3Helpers(s3)
  const child = intercepted(optionsFor(), (input, send) => {
    // The lease of S3's own gc keeps its conditions.
    if (!input.Key?.endsWith('/lease')) delete input.IfMatch
    return send()
  })
  const data = await fill(encrypted(child, OLD), 3)
  await expect(gc(encrypted(child, NEW, OLD))).rejects.toMatchObject({ errors: [{ code: 'ERR_UNSUPPORTED' }] })
  expect(await contents(encrypted(child, OLD))).toEqual(data)
})
