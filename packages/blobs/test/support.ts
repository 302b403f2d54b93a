import { createHash } from 'node:crypto'
import { buffer } from 'node:stream/consumers'
import { BlobDatastore } from 'cairnstore/blobs'
import { declare } from 'cairnstore/kit'
import { MemoryDatastore } from 'cairnstore/level'
import { FaultyDatastore } from 'cairnstore/testing'
import { onTestFinished, vi } from 'vitest'
import { latch } from '../../../test/support/values.js'
import { closing } from '../../indexes/test/support.js'

export { closing, failure } from '../../indexes/test/support.js'

/** Bytes that differ for each seed and at each offset. */
export const content = (size, seed = 'old') => createHash('shake256', { outputLength: size }).update(seed).digest()
export const statOf = (bytes) => ({ size: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex') })
export const read = (blobs, name, options?) => buffer(blobs.readBlob(name, options))
export const keysIn = (store, prefix = '/.blobs') => store.queryKeys({ prefix }).toArray()
export const isHead = (key) => key.startsWith('/.blobs/names/')
export const isPiece = (key) => key.startsWith('/.blobs/data/')
export const notesOf = (report) => report.ran.flatMap(({ result }) => result.notes ?? []).join(' ')

/** Blobs in pieces of 10 bytes, over a store that can be made to fail. `shared` ones have no `expect`, as on S3. */
export async function faultyBlobs({ shared = false, ...options } = {}) {
  const memory = closing(new MemoryDatastore())
  if (shared) declare(memory, { shared })
  await memory.open()
  const faulty = new FaultyDatastore(memory)
  return { memory, faulty, blobs: closing(new BlobDatastore(faulty, { pieceBytes: 10, ...options })) }
}

/** A write that stops after `at` bytes, until `finish` is called. */
export async function halfWritten(blobs, name, bytes, { at = 35, ...options } = {}) {
  const [reached, goOn] = [latch(), latch()]
  async function* source() {
    yield bytes.subarray(0, at)
    reached.open()
    await goOn.opened
    yield bytes.subarray(at)
  }
  const written = blobs.writeBlob(name, source(), options)
  await Promise.race([reached.opened, written])
  return { written, finish: () => (goOn.open(), written) }
}

/** The class as another process has it, which knows nothing of this one's writes. */
export async function elsewhere() {
  // Core stays the same, so that both can wrap one store.
  const [core, kit] = await Promise.all([import('#core'), import('#kit')])
  vi.resetModules()
  vi.doMock('#core', () => core)
  vi.doMock('#kit', () => kit)
  return (await import('cairnstore/blobs')).BlobDatastore
}

/** Stops the clock. Returns the function that moves it. */
export function stopClock() {
  vi.useFakeTimers({ toFake: ['Date'] })
  onTestFinished(() => void vi.useRealTimers())
  return (ms) => vi.setSystemTime(Date.now() + ms)
}
