import { CorruptError, type Expectation, IOError, type Operation, UnsupportedError } from '#core'
import { loadAddon } from '#disk'
import { TaskQueue, allFinished, checkExpectations, quote } from '#kit'
import { Bucket, isTransientReason, statusOf } from './bucket.js'
import { addContentMd5 } from './client.js'
import { type Condition, Conditions, wasApplied } from './conditions.js'
import type { Names } from './names.js'

const { crc32c } = loadAddon('@node-rs/crc32')

/** Travels as the header `x-amz-meta-crc32c`. */
const CHECKSUM = 'crc32c'
const DELETES_PER_REQUEST = 1000
/** How often a conditional write is sent, while it is refused though the value is as expected. */
const CONDITIONAL_TRIES = 10
/** How the SDK words it when a body does not match the server's own checksum. */
const SDK_MISMATCH = 'Checksum mismatch'

/** Keeps each key in an object of its own, with a checksum. */
export class Objects {
  readonly bucket: Bucket
  readonly names: Names
  readonly #concurrency: number
  readonly #requests: TaskQueue
  readonly #conditions: Conditions

  constructor(bucket: Bucket, names: Names, concurrency: number) {
    this.bucket = bucket
    this.names = names
    this.#concurrency = concurrency
    this.#requests = new TaskQueue(concurrency)
    this.#conditions = new Conditions(bucket)
  }

  /** The bytes that were put, or `CorruptError`. */
  async get(key: string, signal: AbortSignal | undefined): Promise<Uint8Array | undefined> {
    return (await this.#read(key, signal))?.value
  }

  async #read(key: string, signal: AbortSignal | undefined): Promise<{ value: Uint8Array; etag: string } | undefined> {
    let found
    try {
      found = await this.#requests.run(() => this.bucket.download(this.names.nameOf(key), signal), signal)
    } catch (error) {
      throw error instanceof IOError && error.message.includes(SDK_MISMATCH) ? this.#damaged(key, error) : error
    }
    if (!found) return undefined
    const { body, metadata, etag = '' } = found
    if (metadata[CHECKSUM] !== checksumOf(key, body)) throw this.#damaged(key)
    // A small body lies in Node's shared pool.
    return { value: body.length === body.buffer.byteLength ? new Uint8Array(body.buffer) : new Uint8Array(body), etag }
  }

  async has(key: string, signal: AbortSignal | undefined): Promise<boolean> {
    return (await this.etagOf(key, signal)) !== undefined
  }

  async etagOf(key: string, signal: AbortSignal | undefined): Promise<string | undefined> {
    const { bucket } = this
    const command = new bucket.sdk.HeadObjectCommand({ Bucket: bucket.name, Key: this.names.nameOf(key) })
    try {
      return (await this.#requests.run(() => bucket.send(command, signal), signal)).ETag ?? ''
    } catch (error) {
      if (statusOf(error) === 404) return undefined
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
    await allFinished(Array.from({ length: Math.min(items.length, this.#concurrency) }, work))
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
    await this.each(requests, (request) => this.#requests.run(request, signal))
  }

  /** Writes the one key that the expectations are about, if they hold, in one step for all processes. */
  async writeIf(
    key: string,
    operation: Operation | undefined,
    expect: readonly Expectation[],
    signal: AbortSignal | undefined,
  ): Promise<void> {
    const { bucket } = this
    for (let tries = 0; tries < CONDITIONAL_TRIES; tries++) {
      const found = await this.#read(key, signal).catch(throwUnapplied)
      checkExpectations(
        expect,
        Array.from(expect, () => found?.value),
      )
      if (!operation || (operation.type === 'delete' && !found)) return
      const condition = await this.#conditions.for(operation.type, found?.etag).catch(throwUnapplied)
      const send = (): Promise<unknown> =>
        operation.type === 'put'
          ? this.#put(key, operation.value, condition)
          : bucket.remove({ Key: this.names.nameOf(key), ...condition })
      if (await wasApplied(bucket, this.#requests.run(send, signal))) return
    }
    throw new IOError(
      `${bucket.where}: the server refused ${CONDITIONAL_TRIES} conditional writes of key ${quote(key)} in a row. ` +
        'Nothing was written. Try again.',
      { transient: true, unapplied: true },
    )
  }

  /**
   * Deletes the object unless it has been put again. If the server has no conditional delete, the ETag is compared just
   * before the delete instead.
   */
  async deleteIfStill(key: string, etag: string, signal: AbortSignal | undefined): Promise<boolean> {
    const condition = await this.#conditions.for('delete', etag).catch((error: unknown) => {
      if (!(error instanceof UnsupportedError)) throw error
    })
    if (!condition && (await this.etagOf(key, signal)) !== etag) return false
    return wasApplied(this.bucket, this.bucket.remove({ Key: this.names.nameOf(key), ...condition }))
  }

  #put(key: string, value: Uint8Array, condition?: Condition): Promise<unknown> {
    return this.bucket.upload({
      ...condition,
      Key: this.names.nameOf(key),
      Body: value,
      Metadata: { [CHECKSUM]: checksumOf(key, value) },
    })
  }

  async #delete(keys: readonly string[]): Promise<void> {
    const { bucket, names } = this
    const { sdk, name: Bucket } = bucket
    const Objects = keys.map((key) => ({ Key: names.nameOf(key) }))
    if (Objects[0] && Objects.length === 1) return bucket.remove(Objects[0])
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
      { key, ...(cause !== undefined && { cause }) },
    )
  }
}

/** For a failure before the write is sent, so that a `RetryDatastore` may try again. */
function throwUnapplied(error: unknown): never {
  if (!(error instanceof IOError)) throw error
  throw new IOError(error.message, { cause: error.cause, transient: error.transient, unapplied: true })
}

/** It covers the key, so that an object that was copied to another's name is noticed. */
function checksumOf(key: string, value: Uint8Array): string {
  return crc32c(value, crc32c(key)).toString(16).padStart(8, '0')
}
