// Writes a backup as an age file. The library's errors quote their input, which may be a secret, so none is passed on.

import { ReadableStream } from 'node:stream/web'
import { InvalidArgumentError, LimitError } from '#core'
import { checkArray, checkType, invalid } from '#kit'
import { peek } from './peek.js'

/** Turns the bytes of a backup into those of an age file. */
export type Encrypt = (chunks: AsyncIterable<Uint8Array>) => AsyncIterable<Uint8Array>

/** So that the header stays within what a reader takes, also with post-quantum recipients. */
const MAX_RECIPIENTS = 1000
const POST_QUANTUM = /^age1(tag)?pq1/
/** A stanza with no key in it, which age passes over. Without an identity, nothing else tells a backup from any age file. */
const LABEL = 'cairnstore-backup'
const LABELLED_START = Buffer.from(`age-encryption.org/v1\n-> ${LABEL}\n`)

/** Whether a file that starts with these bytes is an encrypted backup of ours, or what is left of one. */
export function startsLikeEncryptedBackup(start: Buffer): boolean {
  return LABELLED_START.subarray(0, start.length).equals(start.subarray(0, LABELLED_START.length))
}

/** An optional list of age keys, as a list of its own and without the space around each. */
export function checkKeys(name: string, keys: readonly string[] | undefined): string[] | undefined {
  if (keys === undefined) return undefined
  checkArray(name, keys)
  return Array.from(keys, (key: unknown) => {
    if (typeof key !== 'string') throw invalid(`Each of ${name}`, 'a string', key)
    return key.trim()
  })
}

/** The same for recipients, which cannot go with `plaintext`. */
export function checkRecipients(
  given: readonly string[] | undefined,
  plaintext: boolean | undefined,
): string[] | undefined {
  const recipients = checkKeys('recipients', given)
  checkType('plaintext', plaintext, 'boolean')
  if (!recipients || !plaintext) return recipients
  throw new InvalidArgumentError('Give recipients (--recipient) or plaintext: true (--plaintext), not both.')
}

/** Loads age, and refuses a list that it cannot encrypt to. */
export async function encryptionTo(recipients: readonly string[]): Promise<Encrypt> {
  if (recipients.length === 0) {
    throw new InvalidArgumentError('recipients is an empty list, so nobody could open the backup. Give at least one.')
  }
  if (recipients.length > MAX_RECIPIENTS) {
    throw new LimitError(`There are ${recipients.length} recipients, over the limit of ${MAX_RECIPIENTS}.`)
  }
  const { Encrypter, Stanza } = await import('age-encryption')
  const encrypter = new Encrypter()
  encrypter.addRecipient({ wrapFileKey: () => [new Stanza([LABEL], new Uint8Array())] })
  for (const [index, recipient] of recipients.entries()) {
    try {
      encrypter.addRecipient(recipient)
    } catch {
      throw new InvalidArgumentError(`Recipient ${index + 1} ${faultOf(recipient)}`)
    }
  }
  const classic = recipients.findIndex((recipient) => !POST_QUANTUM.test(recipient))
  if (classic >= 0 && recipients.some((recipient) => POST_QUANTUM.test(recipient))) {
    throw new InvalidArgumentError(
      `Recipient ${classic + 1} is a classic key and another is post-quantum. Whoever breaks the classic key opens ` +
        'the backup, so give recipients of one kind only.',
    )
  }
  return async function* (chunks) {
    // Not even the header goes out before the backup has passed its checks.
    const { all } = await peek(chunks, 1)
    yield* await encrypter.encrypt(ReadableStream.from(all))
  }
}

function faultOf(recipient: string): string {
  if (/AGE-SECRET-KEY-/i.test(recipient)) {
    return 'is an identity, which must stay secret. Give its public key, which `age-keygen -y` prints.'
  }
  if (recipient.startsWith('age1'))
    return 'is mistyped, cut short, or for an age plugin, which cairnstore does not run.'
  return 'is not an age public key. Give the key itself, which starts with "age1", and not a file or an SSH key.'
}
