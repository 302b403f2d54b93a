import { open } from 'node:fs/promises'
import type { Readable } from 'node:stream'
import prettyBytes from 'pretty-bytes'
import type { BlobDatastore } from '#blobs'
import { InvalidArgumentError } from '#core'
import { quote } from '#kit'
import { inBatches } from '../batches.js'
import { ABSENT } from '../exit-status.js'
import { cannotRead } from '../files/cannot-read.js'
import type { Invocation } from '../invocation.js'
import { checkWrite } from '../joined.js'
import { showKey, toJson } from '../terminal/harmless.js'
import { blobsIn } from './blob-store.js'

interface Place {
  mount?: string
}

const READ_BYTES = 1 << 20

/** `cairnstore blob put` */
export async function put(
  run: Invocation,
  place: Place,
  directory: string,
  name: string,
  file?: string,
): Promise<void> {
  if (file === undefined && process.stdin.isTTY) {
    throw new InvalidArgumentError('blob put needs content: name a file, or pipe it to standard input.')
  }
  const { stream, size } = await openInput(file)
  try {
    const stat = await changing(run, directory, place, name, (blobs) =>
      blobs.writeBlob(name, withProgress(run, `put ${quote(name)}`, stream, size), { signal: run.signal }),
    )
    if (stat) await run.result({ name, ...stat }, `Stored ${prettyBytes(stat.size)}, with SHA-256 ${stat.sha256}.`)
    else await run.result({ name }, `Would put the blob ${quote(name)}.`)
  } catch (error) {
    throw error === stream.errored ? cannotRead(file ?? 'standard input', error) : error
  } finally {
    stream.destroy()
  }
}

/** `cairnstore blob get` */
export async function get(
  run: Invocation,
  { start = 0, end = Infinity, ...place }: Place & { start?: number; end?: number },
  directory: string,
  name: string,
): Promise<number> {
  if (run.json) throw new InvalidArgumentError('A blob has no JSON form. `blob ls --json` gives its size and SHA-256.')
  if (process.stdout.isTTY) {
    throw new InvalidArgumentError('A blob cannot go to a terminal. Redirect it to a file, or pipe it to a command.')
  }
  const { signal } = run
  return reading(run, directory, place, async (blobs) => {
    const stat = await blobs.statBlob(name, { signal })
    if (!stat) {
      run.warn(`cairnstore: ${directory} has no blob ${quote(name)}.`)
      return ABSENT
    }
    const bytes = blobs.readBlob(name, { start, end, signal })
    const total = Math.min(end, stat.size) - start
    for await (const chunk of withProgress(run, `get ${quote(name)}`, bytes, total)) await run.write(chunk)
    return 0
  })
}

/** `cairnstore blob ls` */
export function ls(
  run: Invocation,
  { prefix, ...place }: Place & { prefix?: string },
  directory: string,
): Promise<void> {
  return reading(run, directory, place, async (blobs) => {
    let isFirst = true
    for await (const batch of inBatches(blobs.listBlobs({ prefix, signal: run.signal }), ({ name }) => name.length)) {
      if (run.json) await run.write((isFirst ? '{"blobs":[' : ',') + batch.map(toJson).join(','))
      else await run.write(batch.map(({ name, size }) => `${size}\t${showName(name)}\n`).join(''))
      isFirst = false
    }
    if (run.json) await run.write(isFirst ? '{"blobs":[]}\n' : ']}\n')
  })
}

/** `cairnstore blob delete` */
export async function remove(run: Invocation, place: Place, directory: string, name: string): Promise<void> {
  await changing(run, directory, place, name, (blobs) => blobs.deleteBlob(name, { signal: run.signal }))
  await run.result({ name }, run.dryRun ? `Would delete the blob ${quote(name)}.` : [])
}

function reading<T>(
  run: Invocation,
  directory: string,
  { mount }: Place,
  use: (blobs: BlobDatastore) => Promise<T>,
): Promise<T> {
  return run.reading(directory, async (stack) => use(blobsIn(stack, directory, mount)))
}

/** In a dry run, it only looks whether the change would be refused. */
function changing<T>(
  run: Invocation,
  directory: string,
  { mount }: Place,
  name: string,
  change: (blobs: BlobDatastore) => Promise<T>,
): Promise<T | undefined> {
  const { signal } = run
  return run.withStore(directory, async (stack) => {
    const blobs = blobsIn(stack, directory, mount)
    if (!run.dryRun) return change(blobs)
    await blobs.statBlob(name, { signal })
    await checkWrite(blobs, [{ type: 'delete', key: '/.blobs/names/any' }], { signal })
    return undefined
  })
}

async function openInput(file: string | undefined): Promise<{ stream: Readable; size?: number }> {
  if (file === undefined || file === '-') return { stream: process.stdin }
  try {
    const handle = await open(file)
    return { size: (await handle.stat()).size, stream: handle.createReadStream({ highWaterMark: READ_BYTES }) }
  } catch (error) {
    throw cannotRead(file, error)
  }
}

async function* withProgress(
  run: Invocation,
  label: string,
  chunks: AsyncIterable<Uint8Array>,
  total: number | undefined,
): AsyncGenerator<Uint8Array, void> {
  let done = 0
  for await (const chunk of chunks) {
    done += chunk.length
    run.progress.show({ label, done, total, detail: () => `${prettyBytes(done)} so far` })
    yield chunk
  }
}

/** Unlike a key, a name may itself start with a quote. */
function showName(name: string): string {
  return name.startsWith('"') ? toJson(name) : showKey(name)
}
