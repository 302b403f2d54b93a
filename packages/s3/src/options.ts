import type { S3Client, S3ClientConfig } from '@aws-sdk/client-s3'
import { InvalidArgumentError, LimitError } from '#core'
import { checkCount, checkFields, checkObject, checkType, invalid, quote, utf8Length } from '#kit'

/** Where an `S3Datastore` keeps its data. Give either `client` or `clientConfig`. */
export interface S3Options {
  /** The app's client, which `close` leaves as it is. */
  client?: S3Client | undefined
  /** The store makes its own client from this, with timeouts unless it says otherwise, and destroys it on `close`. */
  clientConfig?: S3ClientConfig | undefined
  /** Its name, or an access point's ARN. It must exist. */
  bucket: string
  /** The folder that the store has to itself, such as `apps/blocks`. Default: the whole bucket. */
  prefix?: string | undefined
  /** The most requests that the store's calls have under way at a time. Default: 32. */
  concurrency?: number | undefined
  /** How long the next job waits after a job's process has died. Default: 30,000. */
  leaseMs?: number | undefined
  /** How long an upload must have been idle for `gc` to remove it. Default: a day. */
  abandonedAfterMs?: number | undefined
  /**
   * False: nothing else writes to the prefix, which allows snapshots, backups, and any `expect` or transaction. By default
   * others may, so those work only where they read and write one key.
   */
  shared?: boolean | undefined
}

/** The options, with their defaults. */
export interface Settings extends Pick<S3Options, 'client' | 'clientConfig' | 'bucket'> {
  /** Empty, or ending in `/`. */
  prefix: string
  concurrency: number
  leaseMs: number
  abandonedAfterMs: number
  shared: boolean
}

const MAX_PREFIX_BYTES = 255
const MIN_LEASE_MS = 1000
const OPTIONS = ['client', 'clientConfig', 'bucket', 'prefix', 'concurrency', 'leaseMs', 'abandonedAfterMs', 'shared']
const DAY_MS = 24 * 60 * 60 * 1000

export function settingsOf(options: S3Options): Settings {
  checkObject('The options of S3Datastore', options)
  checkFields('S3Datastore', options, OPTIONS)
  const { client, clientConfig, bucket, prefix = '' } = options
  const { concurrency = 32, leaseMs = 30_000, abandonedAfterMs = DAY_MS, shared = true } = options
  if ((client === undefined) === (clientConfig === undefined)) {
    throw new InvalidArgumentError('S3Datastore takes either client or clientConfig.')
  }
  if (clientConfig !== undefined) checkObject('clientConfig', clientConfig)
  else if (typeof client?.send !== 'function') throw invalid('client', 'an S3Client', client)
  if (typeof bucket !== 'string') throw invalid('bucket', 'a name', bucket)
  // What is refused may be a URL with a key in it, so it is not shown.
  if (!/^(\w[\w.-]*|arn:[\w.:/-]+)$/.test(bucket)) {
    throw new InvalidArgumentError("bucket must be a bucket's name alone, such as my-data. A folder goes in prefix.")
  }
  checkType('shared', shared, 'boolean')
  checkCount('concurrency', concurrency, 1)
  checkCount('abandonedAfterMs', abandonedAfterMs)
  if (!Number.isInteger(leaseMs) || leaseMs < MIN_LEASE_MS || leaseMs > DAY_MS) {
    throw invalid('leaseMs', `a whole number from ${MIN_LEASE_MS} to ${DAY_MS}`, leaseMs)
  }
  return { client, clientConfig, bucket, prefix: asFolder(prefix), concurrency, leaseMs, abandonedAfterMs, shared }
}

/** Some servers take a name as a path, and would put `a//b` or `a/../b` somewhere else. */
function asFolder(prefix: string): string {
  checkType('prefix', prefix, 'string')
  const path = prefix.replace(/^\/+|\/+$/g, '')
  if (path === '') return ''
  if (/(^|\/)\.{0,2}(\/|$)|[\\\p{Cc}\p{Cs}]/u.test(path)) {
    throw new InvalidArgumentError(
      `The prefix ${quote(prefix)} must not hold "//", ".", "..", a backslash or a control character as a part.`,
    )
  }
  if (utf8Length(path) > MAX_PREFIX_BYTES) {
    throw new LimitError(`The prefix ${quote(prefix)} is longer than the limit of ${MAX_PREFIX_BYTES} bytes.`)
  }
  return `${path}/`
}
