import type { Awaitable } from '#core'
import { DEFAULT_LIMITS } from '#kit'
import { type Database, translate } from './database.js'

/** A read from memory takes a tenth of this; one from a disk, several times as long. */
const FAIR_MS = 0.05
/** How much time, beyond what is fair, reads may keep the event loop before they leave it. */
const DEBT_LIMIT_MS = 4
/** One read counts for no more than this: a pause of the garbage collector says nothing of the disk. */
const WORST_MS = 1.5
const LARGE_VALUE_BYTES = 128 << 10
/** How many reads then go to the thread pool before one is tried on the event loop again. */
const POOLED_READS = 256

const scratch = Buffer.allocUnsafeSlow(DEFAULT_LIMITS.maxKeyBytes)
const scratchByLength: Buffer[] = []

/** A Buffer's `slice` shares its bytes and a Uint8Array's does not, so all stores give the same kind. */
export function plain(value: Buffer): Uint8Array {
  return new Uint8Array(value.buffer, value.byteOffset, value.length)
}

/** Reads on the event loop, which is several times faster than the thread pool, for as long as reads are quick. */
export class Reader {
  readonly #db: Database
  readonly #path: string
  #debt = 0
  #pooledReadsLeft = 0

  constructor(db: Database, path: string) {
    this.#db = db
    this.#path = path
  }

  get(key: string): Awaitable<Uint8Array | undefined> {
    if (this.#pooledReadsLeft > 0) return this.#getPooled(key)
    // Given a string, `getSync` can cut it inside a character, and so read another key.
    const length = scratch.write(key)
    const bytes = (scratchByLength[length] ??= scratch.subarray(0, length))
    const start = performance.now()
    let value: Buffer | undefined
    try {
      value = this.#db.getSync(bytes)
    } catch (error) {
      throw translate(error, this.#path)
    }
    const debt = this.#debt + Math.min(performance.now() - start, WORST_MS) - FAIR_MS
    this.#debt = Math.max(0, Math.min(debt, DEBT_LIMIT_MS))
    if (debt > DEBT_LIMIT_MS) this.#pooledReadsLeft = POOLED_READS
    return this.#deliver(value)
  }

  async getMany(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    try {
      const values = await this.#db.getMany<string, Buffer>(keys as string[], { keyEncoding: 'utf8' })
      return values.map((value) => value && plain(value))
    } catch (error) {
      throw translate(error, this.#path)
    }
  }

  async #getPooled(key: string): Promise<Uint8Array | undefined> {
    this.#pooledReadsLeft--
    try {
      return this.#deliver(await this.#db.get<string, Buffer>(key, { keyEncoding: 'utf8' }))
    } catch (error) {
      throw translate(error, this.#path)
    }
  }

  #deliver(value: Buffer | undefined): Uint8Array | undefined {
    if (value === undefined) return undefined
    if (value.length >= LARGE_VALUE_BYTES) this.#pooledReadsLeft = POOLED_READS
    return plain(value)
  }
}
