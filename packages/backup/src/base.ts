import { createHash } from 'node:crypto'
import { type BigIntStats, createReadStream, fstat } from 'node:fs'
import { stat } from 'node:fs/promises'
import type { Writable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { promisify } from 'node:util'
import { InvalidArgumentError } from '#core'
import { quote } from '#kit'
import type { Chain } from './chain.js'
import type { Base } from './changes.js'
import { readContents } from './contents.js'
import type { ProgressOptions } from './progress.js'
import { type BackupSource, nameOf } from './source.js'

/** Verifies the chain that a backup is to be built on, and that writing the backup would not destroy a link of it. */
export async function verifyBase(
  chain: Chain,
  given: readonly BackupSource[],
  destination: string | Writable,
  options: ProgressOptions & { signal: AbortSignal },
): Promise<Base> {
  const refusal = (link: string): Error =>
    new InvalidArgumentError(
      `${link} is both in the base and the ` +
        `destination${typeof destination === 'string' ? ` ${quote(destination)}` : ''}. The new backup cannot be ` +
        'restored without its base, so choose another destination.',
    )
  const replaced = await fileOf(destination)
  const files = await Promise.all(given.map(fileOf))
  for (const [index, link] of given.entries()) {
    const file = files[index]
    if (file && file.dev === replaced?.dev && file.ino === replaced.ino) throw refusal(nameOf(link, index, given))
  }

  await readContents(chain, 'verify', options)
  // Only its bytes tell which file a pipe came from.
  const piped = chain.links.filter(({ stored }, index) => !files[index] && BigInt(stored.size) === replaced?.size)
  if (typeof destination === 'string' && piped.length > 0) {
    const hash = createHash('sha256')
    await pipeline(createReadStream(destination), hash, { signal: options.signal })
    const sha256 = hash.digest('hex')
    const same = piped.find((link) => link.stored.sha256 === sha256)
    if (same) throw refusal(same.name)
  }
  return { sha256: chain.links.at(-1)?.sha256 ?? '', keepers: chain.keepers, items: chain.items(options.signal) }
}

/** The regular file behind a path or a stream, if there is one. What cannot be reached is reported when it is used. */
async function fileOf(given: BackupSource | Writable): Promise<BigIntStats | undefined> {
  const { fd, path } = typeof given === 'string' ? { path: given } : (given as { fd?: unknown; path?: unknown })
  let finding: Promise<BigIntStats> | undefined
  if (typeof fd === 'number') finding = promisify(fstat)(fd, { bigint: true })
  else if (typeof path === 'string') finding = stat(path, { bigint: true })
  const stats = await finding?.catch(() => undefined)
  return stats?.isFile() ? stats : undefined
}
