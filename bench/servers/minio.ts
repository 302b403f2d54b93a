import { join } from 'node:path'
import { LOOPBACK, freePorts } from './program.js'
import { CREDENTIALS, type S3Server, startS3Server } from './s3.js'

/** Needs `minio` on PATH. */
export async function startMinio(): Promise<S3Server> {
  const [port] = await freePorts(1)
  return startS3Server('minio', port, async (dataFolder) => ({
    args: ['server', '--quiet', `--address=${LOOPBACK}:${port}`, join(dataFolder, 'drive')],
    env: {
      MINIO_ROOT_USER: CREDENTIALS.accessKeyId,
      MINIO_ROOT_PASSWORD: CREDENTIALS.secretAccessKey,
      MINIO_UPDATE: 'off',
      MINIO_BROWSER: 'off',
      MINIO_CALLHOME_ENABLE: 'off',
    },
  }))
}
