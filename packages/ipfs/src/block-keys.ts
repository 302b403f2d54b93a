import { base32upper } from 'multiformats/bases/base32'
import { decode } from 'multiformats/hashes/digest'
import type { MultihashDigest } from 'multiformats/hashes/interface'

/** A block's key, as in Kubo: `/` and its multihash in upper-case base32. */
export function keyOfMultihash(multihash: MultihashDigest): string {
  return `/${base32upper.baseEncode(multihash.bytes)}`
}

/** The multihash that a key names, or `undefined` if it is not a block's key. */
export function multihashOfKey(key: string): MultihashDigest | undefined {
  if (!/^\/[A-Z2-7]+$/.test(key)) return undefined
  try {
    return decode(base32upper.baseDecode(key.slice(1)))
  } catch {
    return undefined
  }
}
