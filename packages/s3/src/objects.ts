import { crc32c } from '@node-rs/crc32'
import pLimit, { type LimitFunction } from 'p-limit'
import { CorruptError, IOError, type Operation } from '#core'
import { allFinished, quote } from '#kit'
import { type Bucket, isTransientReason, statusOf } from './bucket.js'
import { addContentMd5 } from './client.js'
import type { Names } from './names.js'

/** Travels as the header `x-amz-meta-crc32c`. */
const CHECKSUM = 'crc32c'
const DELETES_PER_REQUEST = 1000
/** How the SDK words it when a body does not match the server's own checksum. */
const SDK_MISMATCH = 'Checksum mismatch'

/** Keeps each key in an object of its own, with a checksum. */
export class Objects {
  readonly bucket: Bucket
  readonly names: Names
  readonly #limit: LimitFunction

  constructor(bucket: Bucket, names: Names, concurrency: number) {
    this.bucket = bucket
    this.names = names
    this.#limit = pLimit(concurrency)
  }

  /** The bytes that were put, or `CorruptError`. */
  async get(key: string, signal: AbortSignal | undefined): Promise<Uint8Array | undefined> {
    let found
    try {
      found = await this.#limit(() => this.bucket.download(this.names.nameOf(key), signal))
    } catch (error) {
      throw error instanceof IOError && error.message.includes(SDK_MISMATCH) ? this.#damaged(key, error) : error
    }
    if (!found) return undefined
    const { body, metadata } = found
    if (metadata[CHECKSUM] !== checksumOf(key, body)) throw this.#damaged(key)
    // A small body lies in Node's shared pool.
    return body.length === body.buffer.byteLength ? new Uint8Array(body.buffer) : new Uint8Array(body)
  }

  async has(key: string, signal: AbortSignal | undefined): Promise<boolean> {
    const { bucket } = this
    const command = new bucket.sdk.HeadObjectCommand({ Bucket: bucket.name, Key: this.names.nameOf(key) })
    try {
      await this.#limit(() => bucket.send(command, signal))
      return true
    } catch (error) {
      if (statusOf(error) === 404) return false
      throw error
    }
  }

  /** Runs `step` for each item, leaving room for other calls. After a failure it starts no more. */
  async each<T, R>(items: readonly T[], step: (item: T) => Promise<R>): Promise<R[]> {
    const results: R[] = []
    const queue = items.entries()
    let failed = false
    const work = async (): Promise<void> => {
      try {
        for (const [index, item] of queue) {
          if (failed) return
          results[index] = await step(item)
        }
      } catch (error) {
        failed = true
        throw error
      }
    }
    await allFinished(Array.from({ length: Math.min(items.length, this.#limit.concurrency) }, work))
    return results
  }

  /** A request under way is never aborted: it might then land after a later write of its key. */
  async write(operations: readonly Operation[], signal: AbortSignal | undefined): Promise<void> {
    const requests: (() => Promise<unknown>)[] = []
    const deleted: string[] = []
    for (const operation of new Map(operations.map((each) => [each.key, each])).values()) {
      if (operation.type === 'put') requests.push(() => this.#put(operation.key, operation.value))
      else deleted.push(operation.key)
    }
    for (let at = 0; at < deleted.length; at += DELETES_PER_REQUEST) {
      requests.push(() => this.#delete(deleted.slice(at, at + DELETES_PER_REQUEST)))
    }
    await this.each(requests, (request) =>
      this.#limit(() => {
        signal?.throwIfAborted()
        return request()
      }),
    )
  }

  #put(key: string, value: Uint8Array): Promise<unknown> {
    return this.bucket.upload({
      Key: this.names.nameOf(key),
      Body: value,
      Metadata: { [CHECKSUM]: checksumOf(key, value) },
    })
  }

  async #delete(keys: readonly string[]): Promise<void> {
    const { bucket, names } = this
    const { sdk, name: Bucket } = bucket
    const Objects = keys.map((key) => ({ Key: names.nameOf(key) }))
    if (Objects[0] && Objects.length === 1) {
      const command = new sdk.DeleteObjectCommand({ Bucket, ...Objects[0] })
      await bucket.send(command)
      return
    }
    const command = new sdk.DeleteObjectsCommand({ Bucket, Delete: { Objects, Quiet: true } })
    addContentMd5(command)
    // The request succeeds even if no object was deleted.
    const { Errors = [] } = await bucket.send(command)
    const refused = Errors.filter(({ Code }) => Code !== 'NoSuchKey')
    if (!refused[0]) return
    const { Key = '', Code = '' } = refused[0]
    const others = refused.length > 1 ? `, nor were ${refused.length - 1} others` : ''
    throw new IOError(
      `${bucket.where}: key ${quote(names.keyOf(Key) ?? Key)} was not deleted (${quote(Code)})${others}.`,
      {
        transient: refused.every((each) => isTransientReason(each.Code)),
      },
    )
  }

  #damaged(key: string, cause?: unknown): CorruptError {
    return new CorruptError(
      `${this.bucket.where}: the object of key ${quote(key)} fails its checksum. Put the key again, or restore a backup.`,
      cause === undefined ? {} : { cause },
    )
  }
}

/** It covers the key, so that an object that was copied to another's name is noticed. */
function checksumOf(key: string, value: Uint8Array): string {
  return crc32c(value, crc32c(key)).toString(16).padStart(8, '0')
}
