import { S3Datastore } from 'cairnstore/s3'
import { describe, test } from 'vitest'
import { conform } from '../support/conformance.js'
import { useS3 } from '../support/servers.js'
import { RULED_OUT, testBareAndWrapped } from './postgres-and-s3.js'

const server = useS3()
const storeIn = (prefix, shared?) =>
  new S3Datastore({ clientConfig: server.clientConfig, bucket: server.bucket, prefix, shared })

testBareAndWrapped(({ id }) => storeIn(id, false), 0.1, RULED_OUT.s3)

describe('by default', () =>
  conform(
    { create: ({ id }) => storeIn(id), scale: 0.1 },
    { declare: test.concurrent, applies: ({ name }) => /^(two instances: (each|racing)|model)/.test(name) },
  ))
