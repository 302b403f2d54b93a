import { S3Datastore } from 'cairnstore/s3'
import { test } from 'vitest'
import { freshName, useS3 } from '../support/servers.js'
import { restartUnderLoad } from './servers/sharing.js'

const server = useS3()

test.each([false, true])('a restart under load loses no acknowledged write (crash: %s)', async (crash) => {
  const options = { clientConfig: server.clientConfig, bucket: server.bucket, prefix: freshName() }
  await restartUnderLoad(server, () => new S3Datastore(options), crash)
})
