import {
  CorruptError,
  type Datastore,
  IOError,
  type JobOptions,
  type JobResult,
  type ScrubbedDatastore,
  TransformingDatastore,
} from '../framework.js'
import {
  Findings,
  SEAL_BYTES,
  breathe,
  checkStore,
  checkValue,
  declare,
  messageOf,
  passesOptionsOn,
  rangeOfSlice,
  respellError,
  scanSlice,
  seal,
  sliceOf,
  unseal,
} from '../kit.js'

/**
 * Stores a checksum of each key and value with the value. A read gives the bytes that were put, or `CorruptError`.
 * Putting a damaged key again repairs it. It cannot tell that a key is missing, or holds an older value.
 */
export class ChecksumDatastore extends TransformingDatastore implements ScrubbedDatastore {
  readonly online: readonly string[] = ['scrub']
  readonly dryRuns: readonly string[] = ['scrub']

  constructor(child: Datastore) {
    checkStore('A wrapped store', child)
    super(child, { type: 'checksum', maxValueBytes: Math.max(0, child.traits.maxValueBytes - SEAL_BYTES) })
    declare(this, { verifiesReads: true, slices: { jobs: ['scrub'] } })
  }

  /** Reads every value and names each damaged key. It has no second copy, so it changes nothing. */
  async scrub(options: JobOptions = {}): Promise<JobResult> {
    // A scan stops at a value that the child cannot read. Asking for each key by itself is slower, but gets past it.
    const quick = await this.#verifyAll(false, options)
    return { findings: (quick.complete ? quick : await this.#verifyAll(true, options)).findings.toArray() }
  }

  protected override encodeValue(value: Uint8Array, key: string): Uint8Array {
    return seal(key, checkValue(key, value, this.traits))
  }

  protected override decodeValue(stored: Uint8Array, key: string): Uint8Array {
    return unseal(key, stored)
  }

  async #verifyAll(keyByKey: boolean, options: JobOptions): Promise<{ findings: Findings; complete: boolean }> {
    const findings = new Findings()
    const slice = sliceOf(this, options)
    const chunks = keyByKey
      ? this.child.scan({ ...rangeOfSlice(slice), keysOnly: true }, options)
      : scanSlice(this.child, slice, options)
    let done = 0
    try {
      for await (const chunk of chunks) {
        for (const { key, value } of chunk) {
          if (!keyByKey && isIntact(key, value)) continue
          // The key may have been put again since it was listed.
          const { message, bytes = 0 } = await this.#read(key, options)
          if (message !== undefined) findings.add({ message, key, repaired: false })
          if (keyByKey && (await slice.step(key.length + bytes, key))) return { findings, complete: true }
          await breathe()
        }
        options.onProgress?.({ done: (done += chunk.length) })
      }
    } catch (error) {
      if (!isDamage(error)) throw error
      findings.add({ message: `Not every key could be listed. ${messageOf(error)}`, repaired: false })
      return { findings, complete: false }
    }
    return { findings, complete: true }
  }

  async #read(key: string, options: JobOptions): Promise<{ message?: string; bytes?: number }> {
    try {
      const stored = await this.child.get(key, options)
      return { bytes: stored ? unseal(key, stored).length : 0 }
    } catch (error) {
      respellError(this, error)
      if (isDamage(error)) return { message: messageOf(error) }
      throw error
    }
  }
}

passesOptionsOn(ChecksumDatastore.prototype, 'scrub')

function isIntact(key: string, stored: Uint8Array): boolean {
  try {
    unseal(key, stored)
    return true
  } catch {
    return false
  }
}

function isDamage(error: unknown): boolean {
  return error instanceof CorruptError || (error instanceof IOError && !error.transient)
}
