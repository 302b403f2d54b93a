import { randomUUID } from 'node:crypto'
import { CorruptError, type Finding, IOError, type JobOptions, type JobResult } from '#core'
import { quote } from '#kit'
import { statusOf } from './bucket.js'
import type { Objects } from './objects.js'
import { listKeys, takeChunk } from './scan.js'

const READ_ATTEMPTS = 3
const THROTTLED = [429, 503]

/** Runs a step while the store's own calls wait. */
type Quietly = <T>(step: () => Promise<T>) => Promise<T>

/** Reads every object and verifies its checksum. */
export async function scrubObjects(objects: Objects, quietly: Quietly, options: JobOptions): Promise<JobResult> {
  const { signal, salvage, dryRun, onProgress } = options
  const findings: Finding[] = []
  const strangers = { count: 0, first: '' }
  const onStranger = (name: string): void => {
    if (strangers.count++ === 0) strangers.first = name
  }
  let done = 0
  for await (const page of listKeys(objects, {}, signal, onStranger)) {
    while (page.length > 0) {
      const chunk = takeChunk(page)
      const faults = await objects.each(chunk, ({ key }) => faultOf(objects, key, signal))
      for (const [index, { key }] of chunk.entries()) {
        const fault = faults[index]
        if (!fault) continue
        const finding =
          fault === 'damaged' && salvage && !dryRun
            ? await quietly(() => setAside(objects, key, signal))
            : { key, file: objects.names.nameOf(key), message: MESSAGES[fault], repaired: false }
        if (finding) findings.push(finding)
      }
      onProgress?.({ done: (done += chunk.length) })
    }
  }
  if (strangers.count === 0) return { findings }
  return {
    findings,
    notes: [`Objects that are no keys were left alone: ${strangers.count}, such as ${quote(strangers.first)}.`],
  }
}

const MESSAGES = {
  damaged: 'The object fails its checksum. Put the key again, restore a backup, or scrub with salvage to set it aside.',
  unreadable: 'The server lists the object but fails to read it. Scrub again; if it stays so, put the key again.',
}

async function faultOf(
  objects: Objects,
  key: string,
  signal: AbortSignal | undefined,
): Promise<keyof typeof MESSAGES | undefined> {
  for (let attempt = 1; ; attempt++) {
    try {
      await objects.get(key, signal)
      return undefined
    } catch (error) {
      if (error instanceof CorruptError) return 'damaged'
      if (!(error instanceof IOError) || THROTTLED.includes(statusOf(error) ?? 0)) throw error
      // A server whose own checksum fails answers 500, or cuts the body short. One that is down fails here too.
      if (!(await objects.has(key, signal))) return undefined
      if (attempt === READ_ATTEMPTS) return 'unreadable'
    }
  }
}

async function setAside(objects: Objects, key: string, signal: AbortSignal | undefined): Promise<Finding | undefined> {
  // The key may have been put again since it was read.
  const etag = await objects.etagOf(key, signal)
  if (etag === undefined || (await faultOf(objects, key, signal)) !== 'damaged') return undefined
  const { bucket, names } = objects
  const file = `${bucket.prefix}damaged/${randomUUID()}`
  const source = bucket.name.startsWith('arn:') ? `${bucket.name}/object` : bucket.name
  const CopySource = `${source}/${names.nameOf(key)}`.split('/').map(encodeURIComponent).join('/')
  const copy = new bucket.sdk.CopyObjectCommand({ Bucket: bucket.name, Key: file, CopySource })
  await bucket.send(copy, signal)
  if (!(await objects.deleteIfStill(key, etag, signal))) {
    await bucket.remove({ Key: file })
    return undefined
  }
  return {
    key,
    file,
    message: `The object failed its checksum, and the key is lost. Its bytes are kept in ${quote(file)}.`,
    repaired: true,
  }
}
