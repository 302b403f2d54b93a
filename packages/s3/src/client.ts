import { createHash } from 'node:crypto'
import { IncomingMessage } from 'node:http'
import { Readable } from 'node:stream'
import type * as Sdk from '@aws-sdk/client-s3'

const TIMEOUTS = { connectionTimeout: 10_000, socketTimeout: 60_000 }
const DEFAULT_SOCKETS = 50

/** A command of the SDK. */
export type Command<Input extends Sdk.ServiceInputTypes, Output extends Sdk.ServiceOutputTypes> = Sdk.$Command<
  Input,
  Output,
  Sdk.S3ClientResolvedConfig,
  Sdk.ServiceInputTypes,
  Sdk.ServiceOutputTypes
>

/** The settings of a client that the store makes. A request handler that is ready made is left as it is. */
export function configOf(given: Sdk.S3ClientConfig | undefined, concurrency: number): Sdk.S3ClientConfig {
  const handler = given?.requestHandler ?? {}
  if (typeof handler === 'function' || 'handle' in handler) return { ...given }
  const agent = { maxSockets: Math.max(concurrency, DEFAULT_SOCKETS) }
  return { ...given, requestHandler: { ...TIMEOUTS, httpAgent: agent, httpsAgent: agent, ...handler } }
}

/**
 * Hands the SDK a response only once its whole body has arrived. Many versions of the SDK would wait for ever for a
 * body that stalls or breaks off, whatever their socket timeout.
 */
export function awaitBody<Input extends Sdk.ServiceInputTypes, Output extends Sdk.ServiceOutputTypes>(
  client: Sdk.S3Client,
  command: Command<Input, Output>,
): void {
  command.middlewareStack.add(
    (next) => async (args) => {
      const result = await next(args)
      const response = result.response as { body?: unknown }
      const { body } = response
      if (body instanceof IncomingMessage && !body.complete) {
        const ms = socketTimeoutOf(client)
        const stalled = (): Error => Object.assign(new Error(`No data came for ${ms} ms.`), { name: 'TimeoutError' })
        if (ms) body.setTimeout(ms, () => body.destroy(stalled()))
        response.body = Readable.from(await body.toArray(), { objectMode: false })
      }
      return result
    },
    { step: 'deserialize', priority: 'low' },
  )
}

function socketTimeoutOf({ config }: Sdk.S3Client): number | undefined {
  const handler = config.requestHandler as { httpHandlerConfigs?: () => Record<string, number | undefined> }
  const settings = handler.httpHandlerConfigs?.() ?? {}
  // Older handlers keep it under the other name.
  return 'socketTimeout' in settings ? settings.socketTimeout : settings.requestTimeout
}

/** Adds a Content-MD5 header. Newer clients send a CRC in its place, which older servers do not accept. */
export function addContentMd5(command: Sdk.DeleteObjectsCommand): void {
  command.middlewareStack.add(
    (next) => (args) => {
      const { headers, body } = args.request as { headers: Record<string, string>; body: string | Uint8Array }
      try {
        headers['content-md5'] = createHash('md5').update(body).digest('base64')
      } catch {
        // In FIPS mode there is no MD5, and the CRC has to do.
      }
      return next(args)
    },
    { step: 'build' },
  )
}
