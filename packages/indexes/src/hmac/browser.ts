// What node.ts does, in Web Crypto.

import { UnsupportedError, text } from '#core'

export async function hmacs(secret: Uint8Array, texts: readonly string[]): Promise<Uint8Array[]> {
  if (!globalThis.crypto?.subtle) {
    throw new UnsupportedError(
      'A hashed index needs Web Crypto, which browsers give only to pages on HTTPS or localhost.',
    )
  }
  const key = await crypto.subtle.importKey('raw', secret, { name: 'HMAC', hash: 'SHA-256' }, false, ['sign'])
  return Promise.all(
    texts.map(async (each) => new Uint8Array(await crypto.subtle.sign('HMAC', key, text.encode(each)))),
  )
}
