import type { BatchOptions, Datastore } from '#core'
import { checkWrite } from './joined.js'

const NO_BYTES = new Uint8Array()

/**
 * Throws what the store would refuse a put of this key with, and writes nothing. The value is read only for a store
 * that minds what it is, as one of content-addressed blocks does. Its size is the caller's to check.
 */
export async function checkPut(
  store: Datastore,
  key: string,
  read: () => Promise<Uint8Array | undefined>,
  options: BatchOptions = {},
): Promise<void> {
  try {
    await checkWrite(store, [{ type: 'put', key, value: NO_BYTES }], options)
  } catch {
    const value = await read()
    if (value) await checkWrite(store, [{ type: 'put', key, value }], options)
  }
}
