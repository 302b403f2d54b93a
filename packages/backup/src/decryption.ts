// Reads a backup that may be an age file. The library's errors quote their input, so none is passed on.

import { type Hash, createHash } from 'node:crypto'
import { ReadableStream } from 'node:stream/web'
import type { Decrypter, Stanza } from 'age-encryption'
import { CorruptError, InvalidArgumentError, UnsupportedError } from '#core'
import { breathe } from '#kit'
import { peek } from './peek.js'

const AGE_START = 'age-encryption.org/'
const ARMOR_START = '-----BEGIN AGE'
/** The library holds all of a header in memory, however long. */
const MAX_HEADER_BYTES = 2 * 1024 * 1024
/** It also decrypts all of a piece at once. */
const PIECE_BYTES = 64 * 1024
const USE_AGE = 'Pipe it in from `age --decrypt`.'

/** No identity opened any of a header's stanzas. */
class Unopened extends Error {
  readonly stanzas: Stanza[]

  constructor(stanzas: Stanza[]) {
    super()
    this.stanzas = stanzas
  }
}

/** Taking up an identity costs more than decrypting a small file, and a repository has thousands of those. */
const decrypters = new WeakMap<readonly string[], Decrypter>()

/** Whether a file that starts with these bytes is an age file, or what is left of one. */
export function startsLikeAge(start: Buffer): boolean {
  return start.length > 0 && AGE_START.startsWith(start.toString('latin1', 0, AGE_START.length))
}

/** One reading of a backup's bytes, decrypted if they are an age file. */
export class Decryption {
  /** If they are: how many have been read, and their hash. */
  encrypted: { size: number; hash: Hash } | undefined
  readonly #name: string
  readonly #identities: readonly string[]
  #isPastHeader = false
  /** What the source threw, which comes back out of the library like its own errors. */
  #failure: { error: unknown } | undefined

  /** @param name - What messages call the backup. */
  constructor(name: string, identities: readonly string[]) {
    this.#name = name
    this.#identities = identities
  }

  async *read(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    const { start, all } = await peek(chunks, AGE_START.length)
    if (start.toString('latin1', 0, ARMOR_START.length) === ARMOR_START) {
      throw new UnsupportedError(
        `${this.#name} is an age file in ASCII armor, which cairnstore does not read. ${USE_AGE}`,
      )
    }
    if (startsLikeAge(start)) yield* this.#decrypt(all)
    else yield* all
  }

  async *#decrypt(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    const decrypter = await decrypterOf(this.#identities)
    try {
      const plain = await decrypter.decrypt(ReadableStream.from(this.#pieces(chunks)))
      this.#isPastHeader = true
      yield* plain
    } catch (error) {
      throw this.#failure ? this.#failure.error : this.#refusal(error)
    }
  }

  async *#pieces(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
    const encrypted = (this.encrypted = { size: 0, hash: createHash('sha256') })
    try {
      for await (const chunk of chunks) {
        for (let at = 0; at < chunk.length; at += PIECE_BYTES) {
          if (!this.#isPastHeader && encrypted.size > MAX_HEADER_BYTES) return
          // A copy, since the library reads ahead and a source may use its buffer again.
          const piece = new Uint8Array(chunk.subarray(at, at + PIECE_BYTES))
          encrypted.size += piece.length
          encrypted.hash.update(piece)
          yield piece
          await breathe()
        }
      }
    } catch (error) {
      this.#failure = { error }
      throw error
    }
  }

  #refusal(error: unknown): Error {
    const name = this.#name
    if (!(error instanceof Unopened)) {
      const part = this.#isPastHeader
        ? `its encrypted data fails authentication before byte ${this.encrypted?.size}`
        : 'its age header is not valid'
      return new CorruptError(`${name} is damaged or cut short: ${part}. Use another copy.`)
    }
    const types = error.stanzas.map(({ args }) => args[0] ?? '')
    if (types.includes('scrypt')) {
      return new UnsupportedError(`${name} is encrypted with a passphrase, which cairnstore does not take. ${USE_AGE}`)
    }
    if (types.length > 0 && types.every((type) => type.startsWith('ssh-'))) {
      return new UnsupportedError(`${name} is encrypted to SSH keys, which cairnstore does not take. ${USE_AGE}`)
    }
    return new InvalidArgumentError(
      this.#identities.length === 0
        ? `${name} is encrypted. Give the identity of one of its recipients, in identities (--identity).`
        : `${name} is encrypted to none of the identities that were given, or its header is damaged. ` +
            'Give the identity of one of its recipients.',
    )
  }
}

async function decrypterOf(identities: readonly string[]): Promise<Decrypter> {
  const known = decrypters.get(identities)
  if (known) return known
  const decrypter = new (await import('age-encryption')).Decrypter()
  for (const [index, identity] of identities.entries()) {
    try {
      decrypter.addIdentity(identity)
    } catch {
      throw new InvalidArgumentError(
        `Identity ${index + 1} is not an age identity, or is mistyped. ` +
          'Give the one line from `age-keygen` that starts with "AGE-SECRET-KEY-".',
      )
    }
  }
  // It is asked only after all the others.
  decrypter.addIdentity({ unwrapFileKey: (stanzas: Stanza[]) => Promise.reject(new Unopened(stanzas)) })
  decrypters.set(identities, decrypter)
  return decrypter
}
