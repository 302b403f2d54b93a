import { randomUUID } from 'node:crypto'
import { IOError, UnsupportedError } from '#core'
import { type Bucket, statusOf, wasResent } from './bucket.js'

const NO_OBJECTS_ETAG = `"${'0'.repeat(32)}"`
/** The object is gone, another write of it is under way, or it has another ETag. */
const REFUSALS = [404, 409, 412]
const FORBIDDEN = 403
const NOT_IMPLEMENTED = 501

/** What the object must be for a write to go ahead. */
export type Condition = { IfNoneMatch: '*' } | { IfMatch: string }

/** Which conditions a server honours. */
interface Support {
  create: boolean
  /** `If-Match` on a put that replaces an object. */
  put: boolean
  delete: boolean
  /** Some versions of Ceph match an ETag only without its quotes. */
  unquoted: boolean
}

/** A server silently ignores a condition that it does not know, so each is first tested on a scratch object. */
export class Conditions {
  readonly #bucket: Bucket
  #support: Promise<Support> | undefined

  constructor(bucket: Bucket) {
    this.#bucket = bucket
  }

  /** The condition that an object still has this ETag, or is still absent. Throws if the server would not honour it. */
  async for(type: 'put' | 'delete', etag: string | undefined): Promise<Condition> {
    const support = await (this.#support ??= probe(this.#bucket).catch((error: unknown) => {
      this.#support = undefined
      throw error
    }))
    if (!support[etag === undefined ? 'create' : type]) {
      throw new UnsupportedError(
        `${this.#bucket.where}: the server does not honour every condition of a ${type}, so expect would miss other ` +
          'writers. Nothing was written. If nothing else writes to the store, give it the option shared: false.',
      )
    }
    if (etag === undefined) return { IfNoneMatch: '*' }
    return { IfMatch: support.unquoted ? etag.replaceAll('"', '') : etag }
  }
}

/** Whether a conditional request was applied. Throws if that cannot be told. */
export async function wasApplied(bucket: Bucket, request: Promise<unknown>): Promise<boolean> {
  try {
    await request
    return true
  } catch (cause) {
    if (!REFUSALS.includes(statusOf(cause) ?? 0)) throw cause
    if (!wasResent(cause)) return false
    // The second try may have been refused because of the first.
    throw new IOError(
      `${bucket.where}: a conditional write was sent again and then refused, so it may have been applied. ` +
        'Read the key to learn what happened.',
      { cause, transient: true },
    )
  }
}

async function probe(bucket: Bucket): Promise<Support> {
  const Key = `${bucket.prefix}probes/${randomUUID()}`
  const absent = `${Key}-absent`
  const support: Support = { create: false, put: false, delete: false, unquoted: false }
  let etag = ''
  const current = (): string => (support.unquoted ? etag.replaceAll('"', '') : etag)
  const put = async (condition: Condition, name = Key): Promise<void> => {
    etag = (await bucket.upload({ Key: name, Body: 'probe\n', ...condition })) ?? ''
  }
  const remove = (IfMatch: string): Promise<void> => bucket.remove({ Key, IfMatch })
  const takes = (request: Promise<void>): Promise<boolean> =>
    wasApplied(bucket, request).catch(falseIf(NOT_IMPLEMENTED))

  try {
    support.create = (await takes(put({ IfNoneMatch: '*' }))) && (await isRefused(put({ IfNoneMatch: '*' })))
    if (!support.create || !(await isRefused(put({ IfMatch: NO_OBJECTS_ETAG })))) return support
    support.unquoted = !(await takes(put({ IfMatch: current() })))
    if (support.unquoted && !(await takes(put({ IfMatch: current() })))) return support
    // A client that may not delete can still put with a condition.
    support.delete =
      (await isRefused(remove(NO_OBJECTS_ETAG)).catch(falseIf(FORBIDDEN))) && (await takes(remove(current())))
    // MinIO takes If-Match on an absent object, which would bring back a key that was just deleted.
    support.put = await isRefused(put({ IfMatch: current() }, absent))
    return support
  } finally {
    await Promise.allSettled([Key, absent].map((each) => bucket.remove({ Key: each })))
  }
}

/** For a request whose condition does not hold, and which may therefore be sent any number of times. */
async function isRefused(request: Promise<void>): Promise<boolean> {
  try {
    await request
    return false
  } catch (error) {
    return REFUSALS.includes(statusOf(error) ?? 0) || falseIf(NOT_IMPLEMENTED)(error)
  }
}

function falseIf(status: number): (error: unknown) => false {
  return (error) => {
    if (statusOf(error) !== status) throw error
    return false
  }
}
