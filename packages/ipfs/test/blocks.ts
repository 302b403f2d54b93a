import { base32upper } from 'multiformats/bases/base32'
import { CID } from 'multiformats/cid'
import { sha256 } from 'multiformats/hashes/sha2'
import { bytes } from '../../../test/support/values.js'

export const keyOf = (multihash) => `/${base32upper.baseEncode(multihash.bytes)}`

/** A raw block that holds the text. */
export function blockOf(text, hasher = sha256) {
  const multihash = hasher.digest(bytes(text))
  return { cid: CID.createV1(0x55, multihash), bytes: bytes(text), key: keyOf(multihash) }
}

export async function all(items) {
  const list = []
  for await (const item of items) list.push(item)
  return list
}
