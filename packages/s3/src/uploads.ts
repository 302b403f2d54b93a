import type { JobOptions, JobResult } from '#core'
import { type Bucket, reasonOf, statusOf } from './bucket.js'

interface Upload {
  Bucket: string
  Key: string
  UploadId: string
}

type Uploads = AsyncGenerator<{ upload: Upload; started: number }, void>

/** Aborts the multipart uploads under the prefix that have been idle for too long. */
export async function removeAbandonedUploads(
  bucket: Bucket,
  abandonedAfterMs: number,
  { signal, dryRun, onProgress }: JobOptions,
): Promise<JobResult> {
  let [freedBytes, done, abandoned] = [0, 0, 0]
  onProgress?.({ done })
  for await (const { upload, started } of findUploads(bucket, signal)) {
    try {
      const { bytes, lastPart } = await survey(bucket, upload, signal)
      const active = Math.max(started, lastPart)
      // Some servers do not say when an upload began. With no part either, it may be new, and it takes no space.
      if (active > 0 && Date.now() - active >= abandonedAfterMs) {
        const command = new bucket.sdk.AbortMultipartUploadCommand(upload)
        if (!dryRun) await bucket.send(command, signal)
        freedBytes += bytes
        abandoned++
      }
    } catch (error) {
      // It was finished or aborted meanwhile.
      if (reasonOf(error) !== 'NoSuchUpload') throw error
    }
    onProgress?.({ done: ++done })
  }
  if (done === 0) return { freedBytes }
  const note = `Of ${done} unfinished uploads, ${abandoned} ${dryRun ? 'would be' : 'were'} removed as abandoned.`
  return { freedBytes, notes: [note] }
}

/** MinIO takes a prefix for an object's whole name. It shows the uploads in a folder only among those of the bucket. */
async function* findUploads(bucket: Bucket, signal: AbortSignal | undefined): Uploads {
  let found = false
  for await (const each of listUploads(bucket, bucket.prefix, signal)) {
    found = true
    yield each
  }
  if (found || bucket.prefix === '') return
  try {
    yield* listUploads(bucket, '', signal)
  } catch (error) {
    // A policy may allow no more than the prefix.
    if (statusOf(error) !== 403) throw error
  }
}

async function* listUploads(bucket: Bucket, Prefix: string, signal: AbortSignal | undefined): Uploads {
  const { name: Bucket, prefix } = bucket
  for (let after = {}; ;) {
    const command = new bucket.sdk.ListMultipartUploadsCommand({ Bucket, Prefix, ...after })
    const page = await bucket.send(command, signal)
    for (const { Key = '', UploadId = '', Initiated } of page.Uploads ?? []) {
      if (Key.startsWith(prefix)) yield { upload: { Bucket, Key, UploadId }, started: Initiated?.getTime() ?? 0 }
    }
    if (!page.IsTruncated) return
    after = { KeyMarker: page.NextKeyMarker, UploadIdMarker: page.NextUploadIdMarker }
  }
}

async function survey(
  bucket: Bucket,
  upload: Upload,
  signal: AbortSignal | undefined,
): Promise<{ bytes: number; lastPart: number }> {
  let [bytes, lastPart] = [0, 0]
  for (let PartNumberMarker: string | undefined; ;) {
    const command = new bucket.sdk.ListPartsCommand({ ...upload, PartNumberMarker })
    const page = await bucket.send(command, signal)
    for (const { Size = 0, LastModified } of page.Parts ?? []) {
      bytes += Size
      lastPart = Math.max(lastPart, LastModified?.getTime() ?? 0)
    }
    if (!page.IsTruncated) return { bytes, lastPart }
    PartNumberMarker = page.NextPartNumberMarker
  }
}
