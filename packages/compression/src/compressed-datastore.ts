import {
  type Awaitable,
  CorruptError,
  type Datastore,
  type JobOptions,
  type JobResult,
  type ReadOptions,
  type ScrubbedDatastore,
  TransformingDatastore,
  type WriteOptions,
} from '#core'
import { deflate, inflate } from '#deflate'
import { checkStore, checkValue, declare, onValue, quote, scrubValues } from '#kit'
import { OVERHEAD_BYTES, pack, unpack } from './packed-value.js'

/** Deflate takes some 15 µs to set up, and could save only a few bytes of less than this. */
const LEAST_DEFLATED_BYTES = 64

/**
 * Stores each value deflated, or as it is if that is no longer, behind a checksum of it and its key. A read gives the
 * bytes that were put, or `CorruptError`. Put it above any wrapper that encrypts, since ciphertext does not shrink.
 */
export class CompressedDatastore extends TransformingDatastore implements ScrubbedDatastore {
  readonly online: readonly string[] = ['scrub']
  readonly dryRuns: readonly string[] = ['scrub']

  constructor(child: Datastore) {
    checkStore('A wrapped store', child)
    super(child, { type: 'compressed', maxValueBytes: Math.max(0, child.traits.maxValueBytes - OVERHEAD_BYTES) })
    declare(this, { verifiesReads: true, slices: { jobs: ['scrub'] } })
  }

  /** Inflates every value and names each damaged key. It has no second copy, so it changes nothing. */
  async scrub(options: JobOptions = {}): Promise<JobResult> {
    return { findings: await scrubValues(this, (stored, key) => this.decodeValue(stored, key, options), options) }
  }

  protected override encodeValue(value: Uint8Array, key: string, { signal }: WriteOptions): Awaitable<Uint8Array> {
    checkValue(key, value, this.traits)
    if (value.length < LEAST_DEFLATED_BYTES) return pack(key, value)
    return onValue(deflate(value, signal), (deflated) => pack(key, value, deflated))
  }

  protected override decodeValue(stored: Uint8Array, key: string, { signal }: ReadOptions): Awaitable<Uint8Array> {
    const { payload, size } = unpack(key, stored)
    if (size === undefined) return payload
    if (size > this.traits.maxValueBytes) {
      throw new CorruptError(
        `The compressed value of ${quote(key)} claims ${size} bytes, over this store's limit of ` +
          `${this.traits.maxValueBytes}, and was not inflated. Put it again, or delete it.`,
      )
    }
    return onValue(inflate(payload, size, signal), (value) => {
      if (value?.length === size) return value
      throw new CorruptError(
        `The compressed value of ${quote(key)} does not inflate to the ${size} bytes that it claims. Put it again, or delete it.`,
      )
    })
  }
}
