// A capability of one's own: a wrapper that encrypts values can move them to a new key. `runCapability` finds it
// anywhere in a stack, and runs it under the same lock as gc.

import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto'
import {
  type Datastore,
  type JobOptions,
  type JobResult,
  MeasureDatastore,
  MountDatastore,
  TransformingDatastore,
  runCapability,
} from 'cairnstore'
import { MemoryDatastore } from 'cairnstore/level'

const HEADER = 1 + 12 + 16 // the secret's number, the IV, the tag

class EncryptingDatastore extends TransformingDatastore {
  /** The last one encrypts. */
  readonly secrets: Uint8Array[]

  constructor(child: Datastore, secret: Uint8Array) {
    super(child, { type: 'encrypting', maxValueBytes: child.traits.maxValueBytes - HEADER })
    this.secrets = [secret]
  }

  protected override encodeValue(value: Uint8Array): Uint8Array {
    const number = this.secrets.length - 1
    const iv = randomBytes(12)
    const cipher = createCipheriv('aes-256-gcm', this.secrets[number] as Uint8Array, iv)
    const encrypted = Buffer.concat([cipher.update(value), cipher.final()])
    return Buffer.concat([Uint8Array.of(number), iv, cipher.getAuthTag(), encrypted])
  }

  protected override decodeValue(stored: Uint8Array): Uint8Array {
    const decipher = createDecipheriv(
      'aes-256-gcm',
      this.secrets[stored[0] as number] as Uint8Array,
      stored.subarray(1, 13),
    )
    decipher.setAuthTag(stored.subarray(13, HEADER))
    return Buffer.concat([decipher.update(stored.subarray(HEADER)), decipher.final()])
  }

  /** It is not listed in `online`, so no write can come between reading a value and putting it back. */
  async reencrypt(options: JobOptions): Promise<JobResult> {
    let done = 0
    for await (const { key, value } of this.query({}, options)) {
      await this.put(key, value, options)
      done++
      options.onProgress?.({ done })
    }
    return { notes: [`${done} values now use secret ${this.secrets.length - 1}`] }
  }
}

const isEncrypting = (store: Datastore): store is EncryptingDatastore => store instanceof EncryptingDatastore

const vault = new EncryptingDatastore(new MemoryDatastore(), randomBytes(32))
const store = new MeasureDatastore(new MountDatastore({ '/vault': vault, '/': new MemoryDatastore() }))
await store.put('/vault/pin', Buffer.from('1234'))
await store.put('/vault/password', Buffer.from('swordfish'))

vault.secrets.push(randomBytes(32))
const report = await runCapability(store, isEncrypting, 'reencrypt')
for (const { path, result } of report.ran) console.log(`${path}: ${result.notes?.join()}`)

vault.secrets[0]?.fill(0)
console.log(`Without the old secret, the pin is ${new TextDecoder().decode(await store.get('/vault/pin'))}`)
await store.close()
