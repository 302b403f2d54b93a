import type { Awaitable } from '#core'
import { DEFAULT_LIMITS, allFinished } from '#kit'
import { type Database, translate } from './database.js'

/** A read from memory takes a tenth of this; one from a disk, several times as long. */
const FAIR_MS = 0.05
/** Time over `FAIR_MS` adds up as debt. Past this much, reads move from the event loop to the thread pool. */
const DEBT_LIMIT_MS = 4
/** One read counts for no more than this: a pause of the garbage collector says nothing of the disk. */
const WORST_MS = 1.5
const LARGE_VALUE_BYTES = 128 << 10
/** How many reads then go to the thread pool before one is tried on the event loop again. */
const POOLED_READS = 256
/** Reading the clock costs a twentieth of a read from memory. So while reads are quick, only one in so many is timed. */
const READS_PER_TIMING = 8
/** So many keys are read on the event loop in less time than a trip to the thread pool adds. */
const FEW_KEYS = 32
/** A long list is read in parts, so that one part's values are unpacked while another is read. */
const PARTS = { most: 4, leastKeys: 64 }

type Value = Uint8Array | undefined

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
  #untimedReadsLeft = 0
  #pooledReadsLeft = 0

  constructor(db: Database, path: string) {
    this.#db = db
    this.#path = path
  }

  get(key: string): Awaitable<Value> {
    if (this.#pooledReadsLeft > 0) return this.#getPooled(key)
    // Given a string, `getSync` can cut it inside a character, and so read another key.
    const length = scratch.write(key)
    const bytes = (scratchByLength[length] ??= scratch.subarray(0, length))
    const start = this.#untimedReadsLeft-- > 0 ? undefined : performance.now()
    let value: Buffer | undefined
    try {
      value = this.#db.getSync(bytes)
    } catch (error) {
      throw translate(error, this.#path)
    }
    if (start !== undefined) this.#charge(performance.now() - start)
    return this.#deliver(value)
  }

  /** Call order keeps writes off these keys until all reads have begun, so the values are of one instant. */
  getMany(keys: readonly string[]): Awaitable<Value[]> {
    const values: Value[] = []
    while (keys.length <= FEW_KEYS && values.length < keys.length && this.#pooledReadsLeft <= 0) {
      values.push(this.get(keys[values.length] as string) as Value)
    }
    return values.length === keys.length ? values : this.#getManyPooled(keys, values)
  }

  #charge(ms: number): void {
    const debt = this.#debt + Math.min(ms, WORST_MS) - FAIR_MS
    this.#debt = Math.max(0, Math.min(debt, DEBT_LIMIT_MS))
    this.#untimedReadsLeft = debt > 0 ? 0 : READS_PER_TIMING - 1
    if (debt > DEBT_LIMIT_MS) this.#pooledReadsLeft = POOLED_READS
  }

  /** @param values - The values of the first keys, which were already read on the event loop. */
  async #getManyPooled(keys: readonly string[], values: Value[]): Promise<Value[]> {
    this.#pooledReadsLeft -= keys.length <= FEW_KEYS ? keys.length : 0
    const size = Math.max(PARTS.leastKeys, Math.ceil(keys.length / PARTS.most))
    const parts: Promise<(Buffer | undefined)[]>[] = []
    for (let at = values.length; at < keys.length; at += size) {
      parts.push(this.#db.getMany<string, Buffer>(keys.slice(at, at + size), { keyEncoding: 'utf8' }))
    }
    try {
      for (const part of await allFinished(parts)) for (const value of part) values.push(value && plain(value))
      return values
    } catch (error) {
      throw translate(error, this.#path)
    }
  }

  async #getPooled(key: string): Promise<Value> {
    this.#pooledReadsLeft--
    try {
      return this.#deliver(await this.#db.get<string, Buffer>(key, { keyEncoding: 'utf8' }))
    } catch (error) {
      throw translate(error, this.#path)
    }
  }

  #deliver(value: Buffer | undefined): Value {
    if (value === undefined) return undefined
    if (value.length >= LARGE_VALUE_BYTES) this.#pooledReadsLeft = POOLED_READS
    return plain(value)
  }
}
