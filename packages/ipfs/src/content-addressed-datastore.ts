import type { MultihashDigest, MultihashHasher } from 'multiformats/hashes/interface'
import {
  type Awaitable,
  type BatchOptions,
  ConflictError,
  CorruptError,
  type Datastore,
  type Entry,
  type Finding,
  IOError,
  InvalidArgumentError,
  type JobOptions,
  type JobResult,
  type Operation,
  type Range,
  type ReadOptions,
  WrappingDatastore,
} from '#core'
import {
  allFinished,
  boundsOfPrefix,
  breathe,
  checkObject,
  checkType,
  declare,
  drive,
  forwardWrite,
  intersect,
  isUnder,
  normalizePrefix,
  preflight,
  quote,
  rangeOfSlice,
  sliceOf,
} from '#kit'
import { BlockHashers } from './block-hashers.js'
import { multihashOfKey } from './block-keys.js'

/** Options of `ContentAddressedDatastore`. */
export interface ContentAddressedOptions {
  /** More hash functions, beside sha2-256, sha2-512, sha1 and identity. */
  hashers?: readonly MultihashHasher[] | undefined
  /** Where the blocks lie, such as `/blocks`. Default: at the top. */
  prefix?: string | undefined
  /** False: reads are not hashed, so a damaged block is returned as it is. Default: true. */
  verifyReads?: boolean | undefined
}

/** How many blocks `scrub` holds at a time. */
const BLOCKS_AT_ONCE = 8

/**
 * For a store of IPFS blocks, whose keys are `/` and the block's multihash in upper-case base32, as in Kubo. `scrub`
 * hashes each block against its key. A damaged block reads as `CorruptError` until its right bytes are put again, and
 * bytes that do not match their key are refused. Other keys, and blocks of an unknown hash function, pass unverified.
 */
export class ContentAddressedDatastore extends WrappingDatastore {
  readonly online: readonly string[] = ['scrub']
  readonly dryRuns: readonly string[] = ['scrub']
  readonly #hashers: BlockHashers
  readonly #prefix: string

  constructor(child: Datastore, options: ContentAddressedOptions = {}) {
    checkObject('options', options)
    checkType('prefix', options.prefix, 'string')
    checkType('verifyReads', options.verifyReads, 'boolean')
    const hashers = new BlockHashers(options.hashers ?? [])
    const prefix = normalizePrefix(options.prefix ?? '')
    super(child, { type: 'content-addressed' })
    this.#hashers = hashers
    this.#prefix = prefix

    declare(this, { slices: { jobs: ['scrub'] } })
    drive(this, {
      has: (key, given) => this.child.has(key, given),
      preflight: (operations, given) => this.#preflight(operations, given),
      ...((options.verifyReads ?? true) && {
        get: async (key, given) => this.#verified(key, await this.child.get(key, given)),
        getMany: (keys, given) => this.#getMany(keys, given),
        scan: (range, given) => this.#scan(range, given),
      }),
      write: async (operations, given, method) => {
        for (const operation of operations) {
          if (operation.type === 'put' && (await this.#isWrong(operation))) throw refusal(operation.key)
          await breathe()
        }
        return forwardWrite(this.child, operations, given, method)
      },
    })
  }

  /**
   * Hashes each block against its key. With `salvage`, a damaged block is moved to the key `DAMAGED-<its name>`, so
   * that an IPFS node sees it as missing and stores it anew.
   */
  async scrub(options: JobOptions = {}): Promise<JobResult> {
    const findings: Finding[] = []
    const unverified = new Map<string, { count: number; example: string }>()
    let done = 0
    let bytes = 0
    const slice = sliceOf(this, options)
    const range = {
      ...intersect(rangeOfSlice(slice), boundsOfPrefix(this.#prefix)),
      keysOnly: true,
      ordered: slice.isPaced,
    }
    const atOnce = slice.isPaced ? 1 : BLOCKS_AT_ONCE

    const examine = async ({ key }: Entry): Promise<Finding | undefined> => {
      const multihash = this.#multihashOf(key)
      if (multihash && this.#hashers.knows(multihash)) return this.#examine(key, options, (size) => (bytes += size))
      if (key.startsWith(this.#asideOf(`${this.#prefix}/`))) return undefined
      const why = multihash ? `unknown hash function 0x${multihash.code.toString(16)}` : 'not the key of a block'
      const tally = unverified.get(why) ?? { count: 0, example: key }
      unverified.set(why, tally)
      tally.count++
      return undefined
    }

    scan: for await (const chunk of this.child.scan(range, options)) {
      for (let start = 0; start < chunk.length; start += atOnce) {
        options.signal?.throwIfAborted()
        const some = chunk.slice(start, start + atOnce)
        for (const finding of await allFinished(some.map(examine))) if (finding) findings.push(finding)
        done += some.length
        options.onProgress?.({ done })
        if (await slice.step(bytes, (some.at(-1) as Entry).key)) break scan
        bytes = 0
        await breathe()
      }
    }
    const notes = [...unverified].map(
      ([why, { count, example }]) => `${count} unverified (${why}), such as ${quote(example)}.`,
    )
    return notes.length > 0 ? { findings, notes } : { findings }
  }

  #preflight(operations: readonly Operation[], options: BatchOptions): void {
    preflight(this.child, operations, options)
    for (const operation of operations) {
      const wrong = operation.type === 'put' && this.#isWrong(operation)
      if (wrong === true) throw refusal(operation.key)
      // The result of an async hasher is awaited when the batch is written.
      if (wrong) wrong.then(undefined, () => {})
    }
  }

  #multihashOf(key: string): MultihashDigest | undefined {
    return isUnder(key, this.#prefix) ? multihashOfKey(key.slice(this.#prefix.length)) : undefined
  }

  #isWrong({ key, value }: Entry): Awaitable<boolean> {
    const multihash = this.#multihashOf(key)
    return multihash !== undefined && this.#hashers.contradict(multihash, value)
  }

  async #verified(key: string, value: Uint8Array | undefined): Promise<Uint8Array | undefined> {
    if (value && (await this.#isWrong({ key, value }))) {
      throw new CorruptError(`Block ${quote(key)} does not match the hash in its key. ${ADVICE}`, { key })
    }
    await breathe()
    return value
  }

  async #getMany(keys: readonly string[], options: ReadOptions): Promise<(Uint8Array | undefined)[]> {
    const values = await this.child.getMany(keys, options)
    for (const [index, key] of keys.entries()) await this.#verified(key, values[index])
    return values
  }

  async *#scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    for await (const chunk of this.child.scan(range, options)) {
      if (!range.keysOnly) for (const { key, value } of chunk) await this.#verified(key, value)
      yield chunk
    }
  }

  async #examine(key: string, options: JobOptions, onRead: (bytes: number) => void): Promise<Finding | undefined> {
    let value: Uint8Array | undefined
    try {
      value = await this.child.get(key, options)
    } catch (error) {
      // A transient failure does not mean that this block is damaged.
      if (!(error instanceof CorruptError || (error instanceof IOError && !error.transient))) throw error
      return { key, repaired: false, message: `The block cannot be read: ${error.message}` }
    }
    onRead(value?.length ?? 0)
    if (!value || !(await this.#isWrong({ key, value }))) return undefined
    const damage = 'The block does not match the hash in its key.'
    if (!options.salvage || options.dryRun) return { key, repaired: false, message: `${damage} ${ADVICE}` }

    const aside = this.#asideOf(key)
    const durably = { ...options, sync: true }
    await this.child.put(aside, value, durably)
    try {
      await this.child.batch([{ type: 'delete', key }], { ...durably, expect: [{ key, value }] })
    } catch (error) {
      if (!(error instanceof ConflictError)) throw error
      // It was put again, or deleted, meanwhile.
      await this.child.delete(aside, options)
      return undefined
    }
    const name = aside.slice(this.#prefix.length + 1)
    const message = `${damage} It is now absent: add or fetch it again. Its bytes are kept beside its key, as ${name}.`
    return { key, repaired: true, message }
  }

  /** A name that flatfs holds as it is, and that Kubo does not take for a block. */
  #asideOf(key: string): string {
    return `${this.#prefix}/DAMAGED-${key.slice(this.#prefix.length + 1)}`
  }
}

const ADVICE = 'Put its right bytes again, or scrub with salvage to set it aside.'

function refusal(key: string): InvalidArgumentError {
  return new InvalidArgumentError(`The value of ${quote(key)} does not match the hash in its key. Nothing was written.`)
}
