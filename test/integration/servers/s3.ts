import { randomBytes } from 'node:crypto'
import { S3 } from '@aws-sdk/client-s3'
import { gc } from 'cairnstore'
import { S3Datastore } from 'cairnstore/s3'
import { expect, onTestFinished, test } from 'vitest'
import { freshName } from '../../support/servers.js'
import { bytes, text } from '../../support/values.js'
import { closing } from './sharing.js'

/** What tests do with a server from `useS3` or `useMinio`. */
export function s3Helpers(server) {
  const optionsFor = (more = {}) => ({
    clientConfig: server.clientConfig,
    bucket: server.bucket,
    prefix: freshName(),
    ...more,
  })
  const storeWith = (options = optionsFor()) => closing(new S3Datastore(options))

  function newClient() {
    const client = new S3(server.clientConfig)
    onTestFinished(() => client.destroy())
    return client
  }

  return {
    optionsFor,
    storeWith,
    newClient,
    nameOf: ({ prefix }, key) => `${prefix}/data/${Buffer.from(key).toString('hex')}`,
    upload: (Key, body, Metadata?) =>
      newClient().putObject({ Bucket: server.bucket, Key, Body: bytes(body), Metadata }),
    download: async (Key) => (await newClient().getObject({ Bucket: server.bucket, Key })).Body.transformToString(),
    list: async (Prefix) => (await newClient().listObjectsV2({ Bucket: server.bucket, Prefix })).Contents ?? [],

    /** A store whose requests go through `around(input, send, command)`, before the client works out their address. */
    intercepted(options, around) {
      const client = newClient()
      client.middlewareStack.add(
        (next, { commandName }) =>
          (args) =>
            around(args.input, () => next(args), commandName),
        { priority: 'high' },
      )
      return storeWith({ ...options, clientConfig: undefined, client })
    },
  }
}

export function testAbandonedUploads(server) {
  const { optionsFor, storeWith, newClient } = s3Helpers(server)
  test('gc removes only abandoned uploads under our prefix', async () => {
    const options = optionsFor()
    const [client, Bucket] = [newClient(), server.bucket]
    await storeWith(options).put('/a', bytes('kept'))
    const names = [`${options.prefix}/data/2f62`, `${options.prefix}-neighbour/b`]
    for (const Key of names) {
      const { UploadId } = await client.createMultipartUpload({ Bucket, Key })
      await client.uploadPart({ Bucket, Key, UploadId, PartNumber: 1, Body: randomBytes(3000) })
    }
    const unfinished = async () => (await client.listMultipartUploads({ Bucket })).Uploads.map(({ Key }) => Key)

    expect((await gc(storeWith(options))).freedBytes).toBe(0)
    const impatient = storeWith({ ...options, abandonedAfterMs: 0 })
    expect((await gc(impatient, { dryRun: true })).freedBytes).toBe(3000)
    expect(await unfinished()).toHaveLength(2)
    expect((await gc(impatient)).freedBytes).toBe(3000)
    expect(await unfinished()).toEqual([names[1]])
    expect(text(await impatient.get('/a'))).toBe('kept')
  })
}
