import { join } from 'node:path'
import { LOOPBACK, reservePorts } from './ports.js'
import { CREDENTIALS, type S3Server, startS3Server } from './s3.js'

/** Needs `minio` on PATH. */
export async function startMinio(): Promise<S3Server> {
  const [port] = await reservePorts(1)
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
