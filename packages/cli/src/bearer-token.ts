import { readFile } from 'node:fs/promises'
import { InvalidArgumentError } from '#core'
import { cannotRead } from './files/cannot-read.js'

/** The token in the file, or else in the environment. It is never an argument, since other users can read those. */
export async function bearerToken(file: string | undefined): Promise<string | undefined> {
  if (file === undefined) return process.env.CAIRNSTORE_TOKEN?.trim() || undefined
  const text = await readFile(file, 'utf8').catch((error: unknown) => {
    // Not by its name, which may be the token itself.
    throw cannotRead('the file that --token-file names', error)
  })
  if (text.trim() === '') throw new InvalidArgumentError(`${file} is empty. It must hold the bearer token.`)
  return text.trim()
}
