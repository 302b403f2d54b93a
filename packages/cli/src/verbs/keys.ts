import { createReadStream } from 'node:fs'
import { type Readable, addAbortSignal } from 'node:stream'
import prettyBytes from 'pretty-bytes'
import { InvalidArgumentError, LimitError, type Operation } from '#core'
import { DEFAULT_LIMITS, normalizeKey, quote } from '#kit'
import { ABSENT } from '../exit-status.js'
import { cannotRead } from '../files/cannot-read.js'
import type { Invocation } from '../invocation.js'
import { checkWrite } from '../joined.js'
import { pointToParts } from '../key-parts.js'
import { harmless } from '../terminal/harmless.js'

/** `cairnstore put` */
export async function put(
  run: Invocation,
  { file, ttl }: { file?: string; ttl?: number },
  directory: string,
  given: string,
  text?: string,
): Promise<void> {
  const key = normalizeKey(given)
  // Before the store is opened, so that the value can come from a `get` on the same store.
  const value = await readValue(text, file, run.signal)
  await write(run, directory, { type: 'put', key, value }, ttl)
  const lines = run.dryRun ? [`Would put ${prettyBytes(value.length)} at ${quote(key)}.`] : []
  await run.result({ key, bytes: value.length }, lines)
}

/** `cairnstore get` */
export async function get(run: Invocation, _options: unknown, directory: string, given: string): Promise<number> {
  const key = normalizeKey(given)
  const found = await run.reading(directory, async ({ store }) => {
    const stored = await store.get(key, { signal: run.signal })
    if (stored) return stored
    run.warn(`cairnstore: ${directory} has no key ${quote(key)}.`)
    await pointToParts(run, store, key, 'key')
    return undefined
  })
  if (!found) return ABSENT
  const value = Buffer.from(found.buffer, found.byteOffset, found.length)
  if (run.json) await run.result({ key, value: value.toString('base64') }, [])
  else await run.write(process.stdout.isTTY ? forTerminal(value.toString()) : value)
  return 0
}

/** `cairnstore delete` */
export async function remove(run: Invocation, _options: unknown, directory: string, given: string): Promise<void> {
  const key = normalizeKey(given)
  await write(run, directory, { type: 'delete', key })
  await run.result({ key }, run.dryRun ? `Would delete ${quote(key)}.` : [])
}

function write(run: Invocation, directory: string, operation: Operation, ttlMs?: number): Promise<void> {
  return run.withStore(directory, async ({ store }) => {
    const options = { signal: run.signal, sync: true, ttlMs }
    if (run.dryRun) await checkWrite(store, [operation], options)
    else await store.batch([operation], options)
  })
}

async function readValue(text: string | undefined, file: string | undefined, signal: AbortSignal): Promise<Uint8Array> {
  if (text !== undefined && file !== undefined) throw new InvalidArgumentError('Give a value or --file, not both.')
  if (text !== undefined) return Buffer.from(text)
  if (file !== undefined && file !== '-') {
    return readAll(createReadStream(file), file, signal).catch((error: unknown) => {
      throw cannotRead(file, error)
    })
  }
  if (process.stdin.isTTY && file === undefined) {
    throw new InvalidArgumentError('put needs a value: as an argument, with --file, or piped to standard input.')
  }
  return readAll(process.stdin, 'Standard input', signal)
}

async function readAll(source: Readable, name: string, signal: AbortSignal): Promise<Uint8Array> {
  const { maxValueBytes } = DEFAULT_LIMITS
  const chunks: Buffer[] = []
  let size = 0
  for await (const chunk of addAbortSignal(signal, source) as AsyncIterable<Buffer>) {
    size += chunk.length
    if (size > maxValueBytes) throw new LimitError(`${name} is over the limit of ${maxValueBytes} bytes for a value.`)
    chunks.push(chunk)
  }
  return Buffer.concat(chunks)
}

function forTerminal(text: string): string {
  const shown = text.split('\t').map((part) => harmless(part.replaceAll('\r\n', '\n')))
  return shown.join('\t') + (text === '' || text.endsWith('\n') ? '' : '\n')
}
