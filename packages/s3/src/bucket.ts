import type * as Sdk from '@aws-sdk/client-s3'
import { DatastoreError, IOError, UnsupportedError } from '#core'
import { messageOf, onAbort, quote } from '#kit'
import { type Command, awaitBody, configOf } from './client.js'
import type { Settings } from './options.js'

const TRANSIENT_NAMES =
  /^(TimeoutError|RequestTimeout|SlowDown|InternalError|ServiceUnavailable|OperationAborted|ConditionalRequestConflict)$/
const TRANSIENT_STATUSES = [408, 429, 500, 502, 503, 504]
const NETWORK_CODES = /^E(CONN[A-Z]+|PIPE|TIMEDOUT|(HOST|NET)(UNREACH|DOWN)|AI_AGAIN|NOTFOUND|ADDRNOTAVAIL)$/

/** What the SDK adds to an error. */
interface Failure extends Error {
  code?: string
  $metadata?: { httpStatusCode?: number; attempts?: number }
}

/** What `client.send` takes besides the command. */
type Sending = { abortSignal?: AbortSignal }

/** An object with its metadata, read whole. */
interface Download {
  body: Uint8Array
  etag: string | undefined
  metadata: Record<string, string>
}

/** The S3 error code, such as `NoSuchKey`, behind an error of a request. */
export function reasonOf(error: unknown): string | undefined {
  return error instanceof IOError ? (error.cause as Failure | undefined)?.name : undefined
}

export function statusOf(error: unknown): number | undefined {
  return error instanceof IOError ? (error.cause as Failure | undefined)?.$metadata?.httpStatusCode : undefined
}

/** Whether the client had tried the request before the answer that failed it. */
export function wasResent(error: unknown): boolean {
  return error instanceof IOError && ((error.cause as Failure | undefined)?.$metadata?.attempts ?? 1) > 1
}

export function isTransientReason(reason: string | undefined): boolean {
  return TRANSIENT_NAMES.test(reason ?? '')
}

/** Makes requests to one bucket, and turns their errors into ours. */
export class Bucket {
  readonly sdk: typeof Sdk
  readonly name: string
  /** Empty, or ending in `/`. */
  readonly prefix: string
  /** How messages name the store. */
  readonly where: string
  readonly #client: Sdk.S3Client
  readonly #ownsClient: boolean

  private constructor(sdk: typeof Sdk, { client, clientConfig, bucket, prefix, concurrency }: Settings) {
    this.sdk = sdk
    this.#client = client ?? new sdk.S3Client(configOf(clientConfig, concurrency))
    this.#ownsClient = !client
    this.name = bucket
    this.prefix = prefix
    this.where = `S3 store ${quote(`${bucket}/${prefix}`)}`
  }

  static async reach(settings: Settings): Promise<Bucket> {
    const sdk = await import('@aws-sdk/client-s3').catch((cause: unknown) => {
      throw new UnsupportedError(
        'S3Datastore cannot load the package @aws-sdk/client-s3. Run `npm install @aws-sdk/client-s3`.',
        { cause },
      )
    })
    return new Bucket(sdk, settings)
  }

  send<Input extends Sdk.ServiceInputTypes, Output extends Sdk.ServiceOutputTypes>(
    command: Command<Input, Output>,
    signal?: AbortSignal,
  ): Promise<Output> {
    awaitBody(this.#client, command)
    return this.#request(signal, (sending) => this.#client.send(command, sending))
  }

  /** `undefined` only if the server says that the object is absent: a missing bucket is an error. */
  download(name: string, signal: AbortSignal | undefined): Promise<Download | undefined> {
    const command = new this.sdk.GetObjectCommand({ Bucket: this.name, Key: name })
    awaitBody(this.#client, command)
    return this.#request(signal, async (sending) => {
      try {
        const { Body, ETag, Metadata = {} } = await this.#client.send(command, sending)
        return { body: (await Body?.transformToByteArray()) ?? new Uint8Array(), etag: ETag, metadata: Metadata }
      } catch (error) {
        if ((error as Failure).name === 'NoSuchKey') return undefined
        throw error
      }
    })
  }

  /** Gives the new object's ETag. */
  async upload(input: Omit<Sdk.PutObjectCommandInput, 'Bucket'>, signal?: AbortSignal): Promise<string | undefined> {
    const command = new this.sdk.PutObjectCommand({ ...input, Bucket: this.name })
    return (await this.send(command, signal)).ETag
  }

  async remove(input: Pick<Sdk.DeleteObjectCommandInput, 'Key' | 'IfMatch'>): Promise<void> {
    await this.send(new this.sdk.DeleteObjectCommand({ ...input, Bucket: this.name }))
  }

  /** Tells the store from any other, also from one of the same name on another server. */
  async address(): Promise<string> {
    const { hostname = '', port = '' } = (await this.#client.config.endpoint?.()) ?? {}
    return `s3 ${this.name}/${this.prefix} at ${hostname}:${port}`
  }

  /** Pages of objects, in the order of their names. */
  async *list(
    input: Pick<Sdk.ListObjectsV2CommandInput, 'Prefix' | 'StartAfter' | 'MaxKeys'>,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<{ name: string; size: number }[], void> {
    for (let next = { ...input, Bucket: this.name } as Sdk.ListObjectsV2CommandInput; ;) {
      const command = new this.sdk.ListObjectsV2Command(next)
      const page = await this.send(command, signal)
      yield (page.Contents ?? []).map(({ Key = '', Size = 0 }) => ({ name: Key, size: Size }))
      if (!page.IsTruncated) return
      const { NextContinuationToken: ContinuationToken } = page
      if (!ContinuationToken) throw new IOError(`${this.where}: the server cut a listing short, with no way to go on.`)
      // The first page may be a short one, for a caller that hopes to need no more.
      next = { Bucket: this.name, Prefix: input.Prefix, ContinuationToken }
    }
  }

  close(): void {
    if (this.#ownsClient) this.#client.destroy()
  }

  /** Runs `send`, which passes what it is given to the client. */
  async #request<T>(signal: AbortSignal | undefined, send: (sending: Sending) => Promise<T>): Promise<T> {
    signal?.throwIfAborted()
    // A signal of its own, since the SDK would add a listener to the caller's for each request.
    const own = signal && new AbortController()
    const stopListening = onAbort(signal, () => own?.abort())
    try {
      // Given no options at all, a client may reuse the middleware of an earlier command.
      return await send(own ? { abortSignal: own.signal } : {})
    } catch (error) {
      signal?.throwIfAborted()
      throw error instanceof DatastoreError ? error : await this.#translate(error)
    } finally {
      stopListening()
    }
  }

  /** The SDK's error holds the signed request and the key's id, so the cause is a copy without them. */
  async #translate(error: unknown): Promise<IOError> {
    const { name = 'Error', code, $metadata } = (error ?? {}) as Partial<Failure>
    const status = $metadata?.httpStatusCode
    let message = messageOf(error) || (code ?? '')
    if (status !== undefined) for (const secret of await this.#secrets()) message = message.replaceAll(secret, '***')
    const cause: Failure = Object.assign(new Error(message), { name }, code && { code }, $metadata && { $metadata })
    const transient =
      isTransientReason(name) || TRANSIENT_STATUSES.includes(status ?? 0) || NETWORK_CODES.test(code ?? '')
    const said = status === undefined ? quote(message) : `${status} ${quote(`${name}: ${message}`)}`
    return new IOError(`${this.where}: a request failed with ${said}`, { cause, transient })
  }

  /** Asked only once the server has answered, when the client has them at hand. */
  async #secrets(): Promise<string[]> {
    const found = await this.#client.config.credentials().catch(() => undefined)
    return [found?.sessionToken, found?.secretAccessKey, found?.accessKeyId].filter((each): each is string => !!each)
  }
}
