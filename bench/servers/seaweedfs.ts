import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { CreateBucketCommand, GetObjectCommand, PutObjectCommand, S3Client } from '@aws-sdk/client-s3'
import { LOOPBACK, Program, freePorts } from './program.js'

/** A SeaweedFS server of our own, on loopback, with one bucket. */
export interface S3Server {
  /** All that a client needs, so that it looks nothing up. */
  clientConfig: { endpoint: string; region: string; forcePathStyle: true; credentials: typeof CREDENTIALS }
  bucket: string
  dataFolder: string
  /** Stops the server, runs `whileDown`, and starts it again. A crash kills it outright. */
  restart(options?: { crash?: boolean; whileDown?: () => unknown }): Promise<void>
  /** Stops the server and removes its data. */
  stop(): Promise<void>
}

const CREDENTIALS = { accessKeyId: 'LOOPBACKONLYKEYID', secretAccessKey: 'loopback-only-secret' }
const BUCKET = 'cairn'
const PORT_FLAGS = ['s3', 'master', 'volume', 'filer'].flatMap((part) => [`-${part}.port`, `-${part}.port.grpc`])

/** Needs `weed` on PATH. */
export async function startSeaweedfs(): Promise<S3Server> {
  const dataFolder = await mkdtemp(join(tmpdir(), 'cairnstore-s3-'))
  const ports = await freePorts(PORT_FLAGS.length)
  const endpoint = `http://${LOOPBACK}:${ports[0]}`
  const clientConfig = { endpoint, region: 'us-east-1', forcePathStyle: true as const, credentials: CREDENTIALS }
  const args = [
    ...['-logtostderr', 'server', `-dir=${dataFolder}`, `-ip=${LOOPBACK}`, `-ip.bind=${LOOPBACK}`],
    ...[
      '-master.telemetry=false',
      '-master.peers=none',
      '-master.volumeSizeLimitMB=1024',
      '-volume.max=32',
      '-volume.preStopSeconds=0',
    ],
    ...['-volume.minFreeSpace=100MiB', `-filer.localSocket=${join(dataFolder, 'filer.sock')}`],
    ...['-s3', '-s3.config=s3.json', '-s3.port.iceberg=0', `-s3.localSocket=${join(dataFolder, 's3.sock')}`],
    ...PORT_FLAGS.map((flag, index) => `${flag}=${ports[index]}`),
  ]
  let server: Program | undefined

  /** It takes requests before it can store anything. */
  const probe = async (): Promise<void> => {
    const client = new S3Client({ ...clientConfig, maxAttempts: 1, requestHandler: { socketTimeout: 10_000 } })
    try {
      await client.send(new CreateBucketCommand({ Bucket: BUCKET })).catch(() => {})
      await client.send(new PutObjectCommand({ Bucket: BUCKET, Key: 'ready', Body: Buffer.alloc(4096) }))
      await (await client.send(new GetObjectCommand({ Bucket: BUCKET, Key: 'ready' }))).Body?.transformToByteArray()
    } finally {
      client.destroy()
    }
  }
  const start = (): Promise<void> => {
    // With no environment to speak of, it takes up no credentials or settings of the user's.
    const env = { PATH: process.env.PATH, HOME: dataFolder, TMPDIR: dataFolder }
    server = new Program('weed', args, { cwd: dataFolder, env }, 'SIGKILL')
    return server.ready(probe)
  }
  const stop = async (): Promise<void> => {
    await server?.stop('SIGKILL')
    await rm(dataFolder, { recursive: true, force: true })
  }

  try {
    const credentials = [{ accessKey: CREDENTIALS.accessKeyId, secretKey: CREDENTIALS.secretAccessKey }]
    const identities = [{ name: 'cairn', credentials, actions: ['Admin', 'Read', 'Write', 'List', 'Tagging'] }]
    await writeFile(join(dataFolder, 's3.json'), JSON.stringify({ identities }))
    await start()
  } catch (error) {
    await stop()
    throw error
  }
  const restart: S3Server['restart'] = async ({ crash = false, whileDown } = {}) => {
    await server?.stop(crash ? 'SIGKILL' : 'SIGTERM')
    try {
      await whileDown?.()
    } finally {
      await start()
    }
  }
  return { clientConfig, bucket: BUCKET, dataFolder, restart, stop }
}
