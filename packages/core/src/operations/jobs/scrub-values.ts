import { breathe } from '../../async/pace.js'
import { type Awaitable, isPromise } from '../../async/promises.js'
import type { WrappingDatastore } from '../../base/wrapping-datastore.js'
import type { Finding, JobOptions } from '../../contract/capabilities.js'
import { CorruptError, IOError } from '../../contract/errors.js'
import { messageOf } from '../../contract/messages.js'
import { rangeOfSlice, scanSlice, sliceOf } from '../../contract/slice.js'
import { Findings } from './findings.js'

type Verify = (stored: Uint8Array, key: string) => Awaitable<unknown>

/**
 * The `scrub` of a wrapper that can tell a good value from a bad one. It names each key of its slice that the child cannot
 * read, or for which `verify` throws `CorruptError`, and changes nothing.
 */
export async function scrubValues(wrapper: WrappingDatastore, verify: Verify, options: JobOptions): Promise<Finding[]> {
  // A scan stops at a value that the child cannot read. Asking for each key by itself is slower, but gets past it.
  const quick = await verifyAll(wrapper, verify, false, options)
  return (quick.complete ? quick : await verifyAll(wrapper, verify, true, options)).findings.toArray()
}

async function verifyAll(
  wrapper: WrappingDatastore,
  verify: Verify,
  keyByKey: boolean,
  options: JobOptions,
): Promise<{ findings: Findings; complete: boolean }> {
  const findings = new Findings()
  const slice = sliceOf(wrapper, options)
  const chunks = keyByKey
    ? wrapper.child.scan({ ...rangeOfSlice(slice), keysOnly: true }, options)
    : scanSlice(wrapper.child, slice, options)
  let done = 0
  try {
    for await (const chunk of chunks) {
      for (const { key, value } of chunk) {
        const intact = !keyByKey && isIntact(verify, value, key)
        if (intact === true || (await intact)) continue
        // The key may have been put again since it was listed.
        const { message, bytes = 0 } = await read(wrapper, verify, key, options)
        if (message !== undefined) findings.add({ message, key, repaired: false })
        if (keyByKey && (await slice.step(key.length + bytes, key))) return { findings, complete: true }
        await breathe()
      }
      options.onProgress?.({ done: (done += chunk.length) })
    }
  } catch (error) {
    if (!isDamage(error)) throw error
    findings.add({ message: `Not every key could be listed. ${messageOf(error)}`, repaired: false })
    return { findings, complete: false }
  }
  return { findings, complete: true }
}

async function read(
  wrapper: WrappingDatastore,
  verify: Verify,
  key: string,
  options: JobOptions,
): Promise<{ message?: string; bytes?: number }> {
  try {
    const stored = await wrapper.child.get(key, options)
    if (stored) await verify(stored, key)
    return { bytes: stored?.length ?? 0 }
  } catch (error) {
    if (isDamage(error)) return { message: messageOf(error) }
    throw error
  }
}

function isIntact(verify: Verify, stored: Uint8Array, key: string): Awaitable<boolean> {
  try {
    const verified = verify(stored, key)
    return (
      !isPromise(verified) ||
      verified.then(
        () => true,
        () => false,
      )
    )
  } catch {
    return false
  }
}

function isDamage(error: unknown): boolean {
  return error instanceof CorruptError || (error instanceof IOError && !error.transient)
}
