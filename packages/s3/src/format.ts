import { IOError, InvalidArgumentError, type OpenOptions, UnsupportedError } from '#core'
import { quote } from '#kit'
import { type Bucket, reasonOf } from './bucket.js'

const VERSION = 1
const MARK = /^cairnstore format (\d+)\n$/

export function markName({ prefix }: Bucket): string {
  return `${prefix}format`
}

/** Finds the store under the prefix, or starts one if nothing is there. */
export async function openFolder(bucket: Bucket, { createIfMissing, signal }: OpenOptions): Promise<void> {
  const { where } = bucket
  const marked = await isMarked(bucket, signal).catch((cause: unknown) => {
    if (reasonOf(cause) !== 'NoSuchBucket') throw cause
    throw new InvalidArgumentError(`${where}: the bucket does not exist. Check its name, or create it.`, { cause })
  })
  if (marked) return
  const other = await firstObject(bucket, signal)
  if (other !== undefined) {
    // Another process may have started the store meanwhile. It writes the mark first.
    if (await isMarked(bucket, signal)) return
    throw new InvalidArgumentError(
      `${where} holds ${quote(other)} and is not a store. Nothing was changed. Choose an empty prefix.`,
    )
  }
  if (!createIfMissing) {
    throw new InvalidArgumentError(`${where} does not exist. Check the prefix, or create the store first.`)
  }
  try {
    await bucket.upload({ Key: markName(bucket), Body: `cairnstore format ${VERSION}\n`, IfNoneMatch: '*' }, signal)
  } catch (error) {
    if (!(await isMarked(bucket, signal))) throw error
  }
}

/** Whether the prefix has a store's mark. Throws for the mark of an unknown format. */
export async function isMarked(bucket: Bucket, signal: AbortSignal | undefined): Promise<boolean> {
  const found = await bucket.download(markName(bucket), signal)
  const version = found && MARK.exec(new TextDecoder().decode(found.body))?.[1]
  if (version === undefined || Number(version) === VERSION) return version !== undefined
  throw new UnsupportedError(
    `${bucket.where} has format ${version}, and this release knows only ${VERSION}. ` +
      'Nothing was changed. Upgrade cairnstore.',
  )
}

/** While it shuts down, SeaweedFS answers listings with success and no objects. The mark tells that from a true end. */
export async function checkStillListing(bucket: Bucket, signal: AbortSignal | undefined): Promise<void> {
  const mark = markName(bucket)
  for await (const page of bucket.list({ Prefix: mark }, signal)) if (page.some(({ name }) => name === mark)) return
  throw new IOError(
    `${bucket.where}: the server does not list ${quote(mark)}, so keys may be missing too. Try again, or run check.`,
    { transient: true },
  )
}

async function firstObject(bucket: Bucket, signal: AbortSignal | undefined): Promise<string | undefined> {
  for await (const page of bucket.list({ Prefix: bucket.prefix, MaxKeys: 2 }, signal)) {
    // A console's "create folder" leaves an empty object with the folder's name.
    const found = page.find(({ name, size }) => name !== bucket.prefix || size > 0)
    if (found) return found.name
  }
  return undefined
}
