import { type Awaitable, CorruptError, InvalidArgumentError, UnsupportedError } from '#core'
import { allFinished, checkArray, invalid, onValue, quote } from '#kit'
import { VERSION, distance, readHeader } from './header.js'
import { Secret } from './secret.js'
import { Xaes } from './xaes.js'

const SECRET_BYTES = 32

/** A value is whole as far as can be told, and its secret was not given. Users see an `InvalidArgumentError`. */
export class MissingSecretError extends InvalidArgumentError {}

/** A store's secrets. The newest encrypts, and any may decrypt. */
export class Keyring {
  readonly newest: Secret
  readonly older: readonly Secret[]

  private constructor([newest, ...older]: Secret[]) {
    this.newest = newest as Secret
    this.older = older
  }

  /** Refuses bad keys at once, also where the ciphers answer later. It keeps none of the caller's buffers. */
  static of(keys: readonly Uint8Array[]): Awaitable<Keyring> {
    checkArray('keys', keys)
    if (keys.length === 0) throw new InvalidArgumentError('keys is empty. `cairnstore keygen` makes a secret.')
    const secrets = Array.from(keys, (key: unknown, index) => Secret.of(new Xaes(checkSecret(key, index))))
    const all = secrets.every((each) => each instanceof Secret) ? secrets : allFinished(secrets)
    const isFirst = (secret: Secret, index: number, given: Secret[]): boolean =>
      given.findIndex(({ id }) => id === secret.id) === index
    return onValue(all, (given) => new Keyring(given.filter(isFirst)))
  }

  /** The newest first. */
  get ids(): string[] {
    return [this.newest, ...this.older].map(({ id }) => id)
  }

  /** The secret that a stored value names. Throws if it names none, or one that is not here. */
  secretOf(stored: Uint8Array, key: string): Secret {
    if (distance(this.newest.header, stored) === 0) return this.newest
    const older = this.older.find(({ header }) => distance(header, stored) === 0)
    if (older) return older
    const header = readHeader(stored)
    if (!header) {
      throw new CorruptError(
        `The value of ${quote(key)} is not encrypted: it is damaged, or was not written through an EncryptedDatastore.`,
      )
    }
    if (header.version !== VERSION) {
      throw new UnsupportedError(
        `The value of ${quote(key)} is encrypted in format ${header.version}, and this release reads ${VERSION}. Upgrade cairnstore.`,
      )
    }
    throw new MissingSecretError(
      `The value of ${quote(key)} is encrypted with a secret that was not given: its id is ${header.id}, and keys has ${this.ids.join(', ')}. ` +
        'This is not damage. Add that secret to keys.',
    )
  }

  decrypt(stored: Uint8Array, key: string): Awaitable<Uint8Array> {
    return onValue(this.secretOf(stored, key).decrypt(stored, key), (value) => {
      if (value) return value
      throw new CorruptError(
        `The encrypted value of ${quote(key)} was changed, or moved there from another key. Put it again, or delete it.`,
      )
    })
  }
}

function checkSecret(key: unknown, index: number): Uint8Array {
  const name = `Secret ${index + 1} of keys`
  if (!(key instanceof Uint8Array)) throw invalid(name, `a Uint8Array of ${SECRET_BYTES} random bytes`, key)
  if (key.length === SECRET_BYTES) return key
  throw new InvalidArgumentError(
    `${name} has ${key.length} bytes, and must have ${SECRET_BYTES}. \`cairnstore keygen\` prints one in base64.`,
  )
}
