import { isUtf8 } from 'node:buffer'
import { inspect } from 'node:util'
import prettyBytes from 'pretty-bytes'
import { cbor } from '#cbor'
import { toJson } from './harmless.js'

/** A listing is for a look at values. `get` gives a larger one. */
const MAX_BYTES = 64 * 1024
const ON_ONE_LINE = {
  depth: Infinity,
  breakLength: Infinity,
  compact: true,
  maxArrayLength: null,
  maxStringLength: null,
}

/**
 * A value on one line: as text, as decoded CBOR, or else in hex. No value says which it is, and CBOR's strings and some
 * of its numbers are text too. So `isCbor` has CBOR tried first.
 */
export function showValue(value: Uint8Array, isCbor: boolean): string {
  if (value.length > MAX_BYTES) return `(${prettyBytes(value.length)})`
  const bytes = Buffer.from(value.buffer, value.byteOffset, value.length)
  const [text, decoded] = [(): string | undefined => asText(bytes), (): string | undefined => asCbor(value)]
  return (isCbor ? (decoded() ?? text()) : (text() ?? decoded())) ?? `hex:${bytes.toString('hex')}`
}

function asText(bytes: Buffer): string | undefined {
  const text = bytes.toString()
  if (!isUtf8(bytes) || /[^\P{Cc}\t\n\r]/u.test(text)) return undefined
  return /[\t\n\r]/.test(text) ? toJson(text) : text
}

function asCbor(value: Uint8Array): string | undefined {
  try {
    return `cbor:${inspect(cbor.decode(value), ON_ONE_LINE)}`
  } catch {
    return undefined
  }
}
