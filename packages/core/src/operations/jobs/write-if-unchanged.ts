import type { WrappingDatastore } from '../../base/wrapping-datastore.js'
import type { Operation, WriteOptions } from '../../contract/datastore.js'
import { ConflictError, ReadOnlyError, UnsupportedError } from '../../contract/errors.js'
import { forwardWrite, sameValue } from '../../contract/writes.js'
import { pause } from '../../runtime/lock/lock.js'
import { stackOf } from '../../runtime/stack/stack.js'

/**
 * For a job beside traffic: writes to the wrapper's child, if the key still holds what the job saw there. False if it was
 * written meanwhile, or is read-only.
 */
export async function writeIfUnchanged(
  wrapper: WrappingDatastore,
  operation: Operation,
  seen: Uint8Array,
  options: WriteOptions,
): Promise<boolean> {
  const { child } = wrapper
  const { key } = operation
  try {
    await child.batch([operation], { ...options, expect: [{ key, value: seen }] })
    return true
  } catch (error) {
    if (error instanceof ConflictError || error instanceof ReadOnlyError) return false
    if (!(error instanceof UnsupportedError)) throw error
    if (stackOf(child).isShared) throw error
  }
  // The child has no `expect`, so other writes are held off for the moment between looking and writing.
  return pause(wrapper, options, async () => {
    const unchanged = sameValue(await child.get(key, options), seen)
    if (unchanged) await forwardWrite(child, [operation], options, operation.type)
    return unchanged
  })
}
