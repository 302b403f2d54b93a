import CRC32 from 'crc-32'
import { base64ToUint8Array, stringToUint8Array, uint8ArrayToBase64 } from 'uint8array-extras'
import { CursorError, UnsupportedError } from '../../contract/errors.js'
import { MAX_KEY_BYTES, isUnder } from '../../contract/keys.js'
import { kindOf, quote } from '../../contract/messages.js'

/** The parts of a query that a cursor records, and that must stay the same from page to page. */
interface Listing {
  /** Normalized. */
  prefix: string
  reverse: boolean
}

const VERSION = 1
/** A checksum of the rest (4 bytes), the version (1), the direction (1) and the prefix's length (2). The key follows. */
const HEAD_BYTES = 8
const MAX_LENGTH = Math.ceil(((HEAD_BYTES + MAX_KEY_BYTES) * 4) / 3)
const decoder = new TextDecoder()

/** The cursor of the page that follows `key`. */
export function encodeCursor({ prefix, reverse }: Listing, key: string): string {
  const encoded = stringToUint8Array(key)
  const bytes = new Uint8Array(HEAD_BYTES + encoded.length)
  const view = new DataView(bytes.buffer)
  view.setUint8(4, VERSION)
  view.setUint8(5, Number(reverse))
  view.setUint16(6, stringToUint8Array(prefix).length)
  bytes.set(encoded, HEAD_BYTES)
  view.setInt32(0, CRC32.buf(bytes.subarray(4)))
  return uint8ArrayToBase64(bytes, { urlSafe: true })
}

/** The key that the cursor names. Throws unless it was made for this listing. */
export function decodeCursor(listing: Listing, cursor: string): string {
  if (typeof cursor !== 'string') throw new CursorError(`A cursor must be a string, not ${kindOf(cursor)}.`)
  if (cursor.length > MAX_LENGTH || cursor.length % 4 === 1 || !/^[\w-]{12,}$/.test(cursor)) throw malformed(cursor)
  const bytes = base64ToUint8Array(cursor)
  const view = new DataView(bytes.buffer, bytes.byteOffset)
  if (view.getInt32(0) !== CRC32.buf(bytes.subarray(4))) throw malformed(cursor)
  if (view.getUint8(4) !== VERSION) {
    throw new UnsupportedError(
      `The cursor has version ${view.getUint8(4)}, and this cairnstore reads version ${VERSION}. Start from the first page.`,
    )
  }

  const key = decoder.decode(bytes.subarray(HEAD_BYTES))
  const prefix = decoder.decode(bytes.subarray(HEAD_BYTES, HEAD_BYTES + view.getUint16(6)))
  const own = { prefix, reverse: view.getUint8(5) === 1 }
  if (!isUnder(key, prefix) || encodeCursor(own, key) !== cursor) throw malformed(cursor)
  if (own.prefix !== listing.prefix || own.reverse !== listing.reverse) {
    throw new CursorError(
      `The cursor comes from listing ${describe(own)}, not ${describe(listing)}. Keep the query the same from page to page.`,
    )
  }
  return key
}

function describe({ prefix, reverse }: Listing): string {
  return `${quote(prefix || '/')} ${reverse ? 'backwards' : 'forwards'}`
}

function malformed(cursor: string): CursorError {
  return new CursorError(
    `${quote(cursor)} is not a page's cursor. Pass it on exactly as it came, or leave it out for the first page.`,
  )
}
