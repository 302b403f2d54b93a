import { createHash, timingSafeEqual } from 'node:crypto'
import { BlockList, isIP } from 'node:net'
import { InvalidArgumentError } from '#core'
import { checkType } from '#kit'

const loopback = new BlockList()
loopback.addSubnet('127.0.0.0', 8)
loopback.addAddress('::1', 'ipv6')

/** Whether a host name or an address, in brackets or not, can only mean this machine. */
export function isLoopback(host: string): boolean {
  const bare = host.replace(/^\[(.*)\]$/, '$1')
  const family = isIP(bare)
  return family === 0 ? bare.toLowerCase() === 'localhost' : loopback.check(bare, family === 4 ? 'ipv4' : 'ipv6')
}

/** Checks an optional bearer token. The message never shows it. */
export function checkToken(token: string | undefined): void {
  checkType('token', token, 'string')
  if (token !== undefined && !/^[\x21-\x7e]{1,4096}$/.test(token)) {
    throw new InvalidArgumentError(
      'token must be 1 to 4096 printable ASCII characters, with no space or line break. If it was read from a file, trim it.',
    )
  }
}

/** Whether an Authorization header bears the token. Digests are compared, so the time shows not even its length. */
export function bears(header: string | undefined, token: string): boolean {
  const [, given = ''] = /^Bearer +(\S+)$/i.exec(header ?? '') ?? []
  return timingSafeEqual(digest(given), digest(token))
}

function digest(text: string): Buffer {
  return createHash('sha256').update(text).digest()
}
