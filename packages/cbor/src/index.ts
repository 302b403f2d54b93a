/** @module cairnstore/cbor */

import { type DecodeOptions, type TagDecoder, decode, encode } from 'cborg'
import * as taglib from 'cborg/taglib'
import { tokensOf } from './tokens.js'

/** cborg's own date decoder multiplies by 1000 and truncates, which can lose a millisecond. */
const dateDecoder: TagDecoder = (content) => {
  const seconds: unknown = content()
  if (typeof seconds !== 'number') throw new TypeError('a date in it is not a number')
  const whole = Math.floor(seconds)
  return new Date(whole * 1000 + Math.round((seconds - whole) * 1000))
}

const DECODING: DecodeOptions = {
  strictUtf8: true,
  rejectDuplicateMapKeys: true,
  tags: {
    [taglib.TAG_DATE_EPOCH]: dateDecoder,
    [taglib.TAG_BIGINT_POS]: taglib.bigIntDecoder,
    [taglib.TAG_BIGINT_NEG]: taglib.bigNegIntDecoder,
    [taglib.TAG_SET]: taglib.setDecoder,
    [taglib.TAG_MAP]: taglib.mapDecoder,
  },
}

/**
 * CBOR. It gives back what was put, bigints, Dates, bytes, Maps and Sets included, and refuses what it cannot. The order
 * of an object's fields is not kept, so that equal objects have equal bytes.
 * It does not check what it reads: in `typed<User>(store, cbor)`, `User` is your claim.
 */
export const cbor: { encode(value: unknown): Uint8Array; decode<T>(bytes: Uint8Array): T } = {
  encode(value) {
    // By itself, cborg would write a class's instance as a plain object. So we build the tokens ourselves, and hand
    // them over by encoding a `null` with a custom encoder.
    const tokens = tokensOf(value)
    return encode(null, { typeEncoders: { null: () => tokens } })
  },
  decode: <T>(bytes: Uint8Array): T => decode(bytes, DECODING) as T,
}
