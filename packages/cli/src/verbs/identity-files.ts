import { isUtf8 } from 'node:buffer'
import { createReadStream } from 'node:fs'
import { buffer } from 'node:stream/consumers'
import { InvalidArgumentError } from '#core'
import { cannotRead } from '../files/cannot-read.js'

const IDENTITY = /^AGE-SECRET-KEY-[A-Z\d-]+$/
/** So that a backup which is named by mistake is not read whole. */
const MAX_BYTES = 1024 * 1024

/** The identities in files as `age-keygen` writes them. No message quotes a line, or a name that may be a secret. */
export async function readIdentities(files: readonly string[] = []): Promise<string[]> {
  return (await Promise.all(files.map(identitiesIn))).flat()
}

async function identitiesIn(file: string): Promise<string[]> {
  if (/AGE-SECRET-KEY-/i.test(file)) {
    throw new InvalidArgumentError('--identity takes a file, not the identity itself: other users can read arguments.')
  }
  const bytes = await buffer(createReadStream(file, { end: MAX_BYTES })).catch((error: unknown) => {
    throw cannotRead(file, error)
  })
  if (!isUtf8(bytes))
    throw new InvalidArgumentError(`${file} is not UTF-8 text. Give the file that \`age-keygen\` wrote.`)
  const lines = bytes.toString().split(/\r\n?|\n/)
  const identities = lines.flatMap((given, index) => {
    const line = given.trim()
    if (line === '' || line.startsWith('#')) return []
    if (IDENTITY.test(line)) return [line]
    throw new InvalidArgumentError(
      `Line ${index + 1} of ${file} is neither a comment (#) nor a secret age identity (AGE-SECRET-KEY-...).`,
    )
  })
  if (identities.length > 0) return identities
  throw new InvalidArgumentError(`${file} holds no identity. Give the file that \`age-keygen\` wrote.`)
}
