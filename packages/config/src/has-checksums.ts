import { type CallOptions, CorruptError, type Datastore, InvalidArgumentError } from '#core'
import { layoutSiteOf, quote, stackOf, unseal } from '#kit'
import { SPEC_NAME } from './folders.js'

/** How many values are read at each end of the keys. */
const SAMPLE = 100

/**
 * Whether a store's values were written through a checksum, going by its layout record or a sample. `undefined` if it is empty.
 * @param path - The store's folder, for messages.
 */
export async function hasChecksums(store: Datastore, path: string, options: CallOptions): Promise<boolean | undefined> {
  for (const layer of stackOf(store).layers) {
    const entries = (await layoutSiteOf(layer, options)?.read(false))?.entries ?? []
    const [only, other] = entries.filter(({ kind }) => kind !== 'backups')
    if (only?.type === 'checksum' && only.prefix === '' && !other) return true
  }
  let sealed: string | undefined
  let plain: string | undefined
  for (const reverse of [false, true]) {
    for await (const { key, value } of store.query({ reverse, limit: SAMPLE }, options)) {
      try {
        unseal(key, value)
        sealed ??= key
      } catch (error) {
        if (!(error instanceof CorruptError)) throw error
        plain ??= key
      }
    }
  }
  if (sealed === undefined) return plain === undefined ? undefined : false
  if (plain === undefined) return true
  throw new InvalidArgumentError(
    `${path} holds values with a checksum, such as that of ${quote(sealed)}, but the value of ${quote(plain)} is ` +
      `damaged or has none. No spec was written. Put the store's own ${SPEC_NAME} back, or write one, and run scrub.`,
  )
}
