import { createHmac } from 'node:crypto'

/** HMAC-SHA-256 of each text. */
export function hmacs(secret: Uint8Array, texts: readonly string[]): Promise<Uint8Array[]> {
  return Promise.resolve(texts.map((text) => createHmac('sha256', secret).update(text).digest()))
}
