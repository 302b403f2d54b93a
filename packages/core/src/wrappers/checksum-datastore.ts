import {
  type Datastore,
  type JobOptions,
  type JobResult,
  type ScrubbedDatastore,
  TransformingDatastore,
} from '../framework.js'
import { BytePool, SEAL_BYTES, checkStore, checkValue, declare, scrubValues, seal, unseal } from '../kit.js'

/**
 * Stores a checksum of each key and value with the value. A read gives the bytes that were put, or `CorruptError`.
 * Putting a damaged key again repairs it. It cannot tell that a key is missing, or holds an older value.
 */
export class ChecksumDatastore extends TransformingDatastore implements ScrubbedDatastore {
  readonly online: readonly string[] = ['scrub']
  readonly dryRuns: readonly string[] = ['scrub']
  readonly #pool = new BytePool()

  constructor(child: Datastore) {
    checkStore('A wrapped store', child)
    super(child, { type: 'checksum', maxValueBytes: Math.max(0, child.traits.maxValueBytes - SEAL_BYTES) })
    declare(this, { verifiesReads: true, slices: { jobs: ['scrub'] } })
  }

  /** Reads every value and names each damaged key. It has no second copy, so it changes nothing. */
  async scrub(options: JobOptions = {}): Promise<JobResult> {
    return { findings: await scrubValues(this, (stored, key) => unseal(key, stored), options) }
  }

  protected override encodeValue(value: Uint8Array, key: string): Uint8Array {
    return seal(key, checkValue(key, value, this.traits), this.#pool)
  }

  protected override decodeValue(stored: Uint8Array, key: string): Uint8Array {
    return unseal(key, stored)
  }
}
