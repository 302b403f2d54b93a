// The jobs, for a slice. They hold no transaction between two steps, so a slow one keeps no page from being reused.

import { statSync } from 'node:fs'
import { CursorError, type JobOptions } from '#core'
import { type Slice, boundsOfPrefix, breathe } from '#kit'
import { type Fault, asFault, isBusy, isFault, note } from './damage.js'
import type { Instance } from './instance.js'
import { pauseBeforeTry } from './locks.js'

/** Up to this size, the first slice checks the file's structure as a whole, which cannot be slowed or resumed. */
const OVERALL_BYTES = 64 << 20
/** Each step of a `gc` waits for the disk. */
const SHRINK_BYTES = 256 << 10

/** The last key that was verified, and the last that there was at the start, past which only new ones lie. */
type Position = [after: string | undefined, end: string | undefined]

/** Verifies the slice's entries in key order. */
export async function scrubSlice(
  instance: Instance,
  slice: Slice,
  { signal, onProgress }: JobOptions,
  stopsAtFault: boolean,
): Promise<{ faults: Fault[]; notes: string[] }> {
  const { session } = instance
  const bounds = slice.prefix ? boundsOfPrefix(slice.prefix) : {}
  const isFirst = slice.from === undefined
  const result = isFirst && !slice.prefix ? await verifyOverall(instance, signal) : { faults: [], notes: [] }
  const { faults } = result
  // A good copy in memory would hide damage.
  await session.dropCache?.()
  const lastKey = (): Promise<string | undefined> =>
    whenFree(() => session.lastKey(bounds), signal).catch((error: unknown) => void asFault(error))
  const [from, end] = slice.from === undefined ? [undefined, await lastKey()] : parsePosition(slice.from)

  for (let after = from, done = 0; ;) {
    const part = await whenFree(() => session.verifyPart(bounds, after), signal)
    for (const fault of part.faults) note(faults, fault)
    onProgress?.({ done: (done += part.entries) })
    if (stopsAtFault && faults.length > 0) return result
    after = part.last
    if (after === undefined || (end !== undefined && Buffer.from(after).compare(Buffer.from(end)) > 0)) return result
    if (await slice.step(part.bytes, JSON.stringify([after, end ?? '']))) return result
    await breathe()
  }
}

/** Gives back as many bytes as were free at the start, so that it ends under steady deletes too. */
export async function shrinkSlice({ session }: Instance, slice: Slice, options: JobOptions): Promise<void> {
  const total = slice.from === undefined ? session.freeBytes() : Number(slice.from)
  if (!(total >= 0)) throw strangeCursor()
  for (let done = 0; ;) {
    const before = session.freeBytes()
    for await (const _ of session.shrink(SHRINK_BYTES)) options.signal?.throwIfAborted()
    done = Math.min(done + SHRINK_BYTES, total)
    options.onProgress?.({ done, total })
    if (done === total || before <= SHRINK_BYTES || (await slice.step(SHRINK_BYTES, String(total - done)))) return
  }
}

async function verifyOverall(
  { engine, folder, session, firstKey }: Instance,
  signal: AbortSignal | undefined,
): Promise<{ faults: Fault[]; notes: string[] }> {
  if ((statSync(folder.file, { throwIfNoEntry: false })?.size ?? 0) > OVERALL_BYTES) {
    const found = await session.check(firstKey).catch((error: unknown) => [{ ...asFault(error), isOverall: true }])
    const note = `Whether each page of ${engine.fileName} has just one use is checked only by a scrub in one go.`
    return { faults: found.filter(({ isOverall }) => isOverall), notes: [note] }
  }
  const faults: Fault[] = []
  for await (const step of engine.verifyOverall(folder.file, session.access, signal)) {
    signal?.throwIfAborted()
    if (isFault(step) && step.isOverall) faults.push(step)
  }
  return { faults, notes: [] }
}

/** SQLite refuses a read while another process recovers its log. */
async function whenFree<T>(read: () => T, signal: AbortSignal | undefined): Promise<T> {
  for (let tries = 1; ; tries++) {
    signal?.throwIfAborted()
    try {
      return read()
    } catch (error) {
      if (!isBusy(error)) throw error
      await pauseBeforeTry(tries)
    }
  }
}

function parsePosition(text: string): Position {
  try {
    const [after, end] = JSON.parse(text) as unknown[]
    if (typeof after === 'string' && typeof end === 'string') return [after, end || undefined]
  } catch {
    // It is refused below.
  }
  throw strangeCursor()
}

function strangeCursor(): Error {
  return new CursorError('The cursor names no place in this store. Leave it out to start from the beginning.')
}
