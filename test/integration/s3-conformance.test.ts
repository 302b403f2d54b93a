import { S3Datastore } from 'cairnstore/s3'
import { useS3 } from '../support/servers.js'
import { testBareAndWrapped } from './servers/sharing.js'

const server = useS3()

testBareAndWrapped(
  ({ id }) => new S3Datastore({ clientConfig: server.clientConfig, bucket: server.bucket, prefix: id }),
  0.1,
  { atomicBatch: false },
)
