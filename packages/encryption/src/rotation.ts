import { type Entry, type JobOptions, type JobResult, type WrappingDatastore, expiresAt } from '#core'
import {
  Findings,
  type Slice,
  TaskQueue,
  allFinished,
  breathe,
  entryOf,
  messageOf,
  putOf,
  recordedSecrets,
  scanSlice,
  sliceOf,
  takesTtl,
  writeIfUnchanged,
} from '#kit'
import type { Keyring } from './keyring.js'
import { whatMayHoldOlder } from './older-copies.js'

const CONCURRENT_WRITES = 64

/** Where a slice stopped: under which secret, how many values it had left behind, and after which key. */
type Position = [newest: string, left: number, key: string]

/** One pass of `gc`, beside traffic, which encrypts anew what older secrets protect. */
export class Rotation {
  readonly #wrapper: WrappingDatastore
  readonly #keyring: Keyring
  readonly #older: readonly string[]
  readonly #options: JobOptions
  readonly #findings = new Findings()
  readonly #slice: Slice
  #rewritten = 0
  #left = 0
  #hasStopped = false

  /** @param older - The ids of the other secrets, be they given or only recorded. */
  constructor(wrapper: WrappingDatastore, keyring: Keyring, older: readonly string[], options: JobOptions) {
    this.#older = older
    this.#wrapper = wrapper
    this.#keyring = keyring
    this.#options = options
    this.#slice = this.#withCount(sliceOf(wrapper, options))
  }

  async run(): Promise<JobResult> {
    const options = this.#options
    const { child } = this.#wrapper
    const writes = new TaskQueue(CONCURRENT_WRITES)
    let done = 0
    for await (const chunk of scanSlice(child, this.#slice, options)) {
      await allFinished(
        chunk.filter((entry) => this.#isOlder(entry)).map((entry) => writes.run(() => this.#rewrite(entry))),
      )
      done += chunk.length
      options.onProgress?.({ done })
    }
    // Sync before returning a cursor or a verdict, so that a power cut cannot lose the rewrites that they rely on. That
    // includes the rewrites of an earlier pass that was killed.
    if (!options.dryRun) await child.sync(options)
    const counted = `${options.dryRun ? 'Would encrypt' : 'Encrypted'} ${this.#rewritten} of ${done} values anew.`
    const notes = this.#hasStopped ? [counted] : [counted, await this.#verdict()]
    return { findings: this.#findings.toArray(), notes }
  }

  /**
   * The slice, with the count of values left behind added to its positions. A position from before the newest secret
   * was added is ignored, so the pass starts over.
   */
  #withCount(slice: Slice): Slice {
    const { id } = this.#keyring.newest
    const [newest, left, key] = (slice.from === undefined ? [] : JSON.parse(slice.from)) as Partial<Position>
    if (newest === id) this.#left = left ?? 0
    return {
      ...slice,
      from: newest === id ? key : undefined,
      step: async (bytes, last) =>
        (this.#hasStopped = await slice.step(bytes, JSON.stringify([id, this.#left, last] satisfies Position))),
    }
  }

  #isOlder({ key, value }: Entry): boolean {
    try {
      return this.#keyring.secretOf(value, key) !== this.#keyring.newest
    } catch (error) {
      this.#leave(key, error)
      return false
    }
  }

  async #rewrite({ key, value: stored }: Entry): Promise<void> {
    const options = this.#options
    await breathe()
    options.signal?.throwIfAborted()
    let value: Uint8Array
    try {
      value = await this.#keyring.newest.encrypt(await this.#keyring.decrypt(stored, key), key)
    } catch (error) {
      return this.#leave(key, error)
    }
    const { child } = this.#wrapper
    // Read the deadline now, since it may have been renewed with the same bytes. If the key has gone, use a past
    // deadline, so that it cannot come back without one.
    const deadline = takesTtl(child, key) ? ((await expiresAt(child, key, options)) ?? 0) : Infinity
    if (
      options.dryRun ||
      (await writeIfUnchanged(this.#wrapper, putOf(child, entryOf(key, value, deadline)), stored, options))
    ) {
      this.#rewritten++
      return
    }
    // It is read-only, or was written meanwhile, perhaps by a process that lacks the newest secret.
    const now = await child.get(key, options)
    if (now && this.#isOlder({ key, value: now })) this.#left++
  }

  #leave(key: string, error: unknown): void {
    this.#left++
    this.#findings.add({ message: messageOf(error), key, repaired: false })
  }

  async #verdict(): Promise<string> {
    const secrets = `the older secret${this.#older.length > 1 ? 's' : ''} (${this.#older.join(', ')})`
    const reason = await this.#whyNeeded()
    if (reason !== undefined) return `Keep ${secrets}: ${reason}.`
    await recordedSecrets(this.#wrapper, { ...this.#options, retires: true })
    return `No value in this store needs ${secrets} any more.`
  }

  async #whyNeeded(): Promise<string | undefined> {
    const { prefix, from } = this.#slice
    if (this.#options.dryRun) return 'this was a dry run'
    if (this.#left > 0) return `${this.#left} values could not be encrypted anew`
    if (prefix !== '') return 'only the keys beneath a prefix were checked'
    return whatMayHoldOlder(this.#wrapper.child, this.#older, from !== undefined, this.#options)
  }
}
