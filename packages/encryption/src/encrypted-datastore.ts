import {
  type Awaitable,
  CorruptError,
  type Datastore,
  type JobOptions,
  type JobResult,
  TransformingDatastore,
} from '#core'
import { checkObject, checkStore, checkValue, declare, onValue, recordedSecrets, scrubValues } from '#kit'
import { Keyring, MissingSecretError } from './keyring.js'
import { Rotation } from './rotation.js'
import { ADDED_BYTES } from './secret.js'

/** Options of `EncryptedDatastore`. */
export interface EncryptedOptions {
  /** Secrets of 32 random bytes. The first encrypts. The others only read, until `gc` says that they are not needed. */
  keys: readonly Uint8Array[]
}

/**
 * Encrypts each value with XAES-256-GCM, bound to its key. A read gives the bytes that were put under that key, or an
 * error. Keys and the sizes of values are not hidden.
 */
export class EncryptedDatastore extends TransformingDatastore {
  readonly online: readonly string[] = ['scrub', 'gc']
  readonly dryRuns: readonly string[] = ['scrub', 'gc']
  #keyring: Awaitable<Keyring>

  /** @param child - Empty, or written only through an `EncryptedDatastore`. */
  constructor(child: Datastore, options: EncryptedOptions) {
    checkStore('A wrapped store', child)
    checkObject('options', options)
    const keyring = Keyring.of(options.keys)
    super(child, { type: 'encrypted', maxValueBytes: Math.max(0, child.traits.maxValueBytes - ADDED_BYTES) })
    this.#keyring = keyring
    declare(this, {
      encrypts: true,
      secrets: () => onValue(this.#keyring, (ready) => (this.#keyring = ready).ids),
      verifiesReads: true,
      slices: { jobs: ['scrub', 'gc'] },
    })
  }

  /** Decrypts every value. It names each key that is damaged or needs a secret that was not given, and changes nothing. */
  async scrub(options: JobOptions = {}): Promise<JobResult> {
    const keyring = await this.#keyring
    const notes = new Set<string>()
    const verify = (stored: Uint8Array, key: string): Awaitable<Uint8Array> => {
      try {
        return keyring.decrypt(stored, key)
      } catch (error) {
        if (!(error instanceof MissingSecretError)) throw error
        notes.add('A secret is missing. Do not delete the values that need it: add it to keys, and scrub again.')
        throw new CorruptError(error.message)
      }
    }
    return { findings: await scrubValues(this, verify, options), notes: [...notes] }
  }

  /** Encrypts anew what older secrets protect. Its last note says whether they are still needed. */
  async gc(options: JobOptions = {}): Promise<JobResult> {
    const keyring = await this.#keyring
    const older = [...new Set([...keyring.ids, ...(await recordedSecrets(this, options))])].slice(1)
    return older.length === 0 ? {} : new Rotation(this, keyring, older, options).run()
  }

  protected override encodeValue(value: Uint8Array, key: string): Awaitable<Uint8Array> {
    checkValue(key, value, this.traits)
    return onValue(this.#keyring, ({ newest }) => newest.encrypt(value, key))
  }

  protected override decodeValue(stored: Uint8Array, key: string): Awaitable<Uint8Array> {
    return onValue(this.#keyring, (keyring) => keyring.decrypt(stored, key))
  }
}
