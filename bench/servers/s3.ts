import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { CreateBucketCommand, GetObjectCommand, PutObjectCommand, S3Client } from '@aws-sdk/client-s3'
import { LOOPBACK } from './ports.js'
import { Program, startOrStop } from './program.js'

/** An S3 server of our own, on loopback, with one bucket. */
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

export const CREDENTIALS = { accessKeyId: 'LOOPBACKONLYKEYID', secretAccessKey: 'loopback-only-secret' }
const BUCKET = 'cairn'

/** @param prepare - Given the server's new folder, says how to run it, and which files it leaves elsewhere. */
export async function startS3Server(
  program: string,
  port: number | undefined,
  prepare: (dataFolder: string) => Promise<{ args: string[]; env?: NodeJS.ProcessEnv; leaves?: string[] }>,
): Promise<S3Server> {
  const dataFolder = await mkdtemp(join(tmpdir(), 'cairnstore-s3-'))
  const { args, env: settings, leaves = [] } = await prepare(dataFolder)
  const endpoint = `http://${LOOPBACK}:${port}`
  const clientConfig = { endpoint, region: 'us-east-1', forcePathStyle: true as const, credentials: CREDENTIALS }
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
    const env = { PATH: process.env.PATH, HOME: dataFolder, TMPDIR: dataFolder, ...settings }
    server = new Program(program, args, { cwd: dataFolder, env }, 'SIGKILL')
    return server.ready(probe)
  }
  const stop = async (): Promise<void> => {
    await server?.stop('SIGKILL')
    for (const path of [dataFolder, ...leaves]) await rm(path, { recursive: true, force: true })
  }

  await startOrStop(start, stop)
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
