import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { IOError, LockedError, UnsupportedError } from '#core'
import { onAbort } from '#kit'
import { type Bucket, statusOf } from './bucket.js'

/** How many times the holder renews within the lease's duration. A waiter polls at least as often. */
const RENEWALS = 6
const LONGEST_LOOK_PAUSE_MS = 1000
/** A holder that cannot renew gives up after this share of the lease, so that it has stopped before another starts. */
const USABLE_SHARE = 0.8
const LEASE = /^cairnstore lease 1 holder ([\w-]+) for (\d+) ms, write \d+\n$/

/** What the lease's object says. */
interface Seen {
  etag: string | undefined
  holder: string | undefined
  /** Zero once it is released. */
  ms: number
}

/**
 * Runs a job once no other process runs one. The job must stop when its signal aborts, which it does if the lease is
 * lost.
 */
export async function withLease<T>(
  bucket: Bucket,
  leaseMs: number,
  signal: AbortSignal | undefined,
  job: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const lease = new Lease(bucket, leaseMs)
  const stopListening = onAbort(signal, (reason) => lease.end(reason))
  let renewing: Promise<void> | undefined
  try {
    await lease.acquire()
    renewing = lease.keepRenewing()
    const result = await job(lease.signal)
    lease.signal.throwIfAborted()
    return result
  } catch (error) {
    lease.signal.throwIfAborted()
    throw error
  } finally {
    stopListening()
    lease.end()
    await renewing
    // A lease that cannot be released runs out by itself.
    await lease.release().catch(() => {})
  }
}

/**
 * A lease, kept in an object that only conditional writes change. No two clocks are compared: a waiter takes the lease
 * over once it has itself watched the object stay the same for the lease's whole duration.
 */
class Lease {
  readonly #bucket: Bucket
  readonly #name: string
  readonly #ms: number
  readonly #holder = randomUUID()
  readonly #controller = new AbortController()
  readonly signal = this.#controller.signal
  /** Makes each write's ETag a new one. */
  #writes = 0
  #etag: string | undefined
  /** Some versions of Ceph match an ETag only without its quotes. */
  #unquoted = false
  #expiry: NodeJS.Timeout | undefined

  constructor(bucket: Bucket, ms: number) {
    this.#bucket = bucket
    this.#name = `${bucket.prefix}lease`
    this.#ms = ms
  }

  async acquire(): Promise<void> {
    for (let watched: string | undefined, since = 0; ;) {
      const asked = performance.now()
      const seen = await this.#read(this.signal)
      if (seen?.etag !== watched) [watched, since] = [seen?.etag, performance.now()]
      const free = !seen || seen.ms === 0 || asked - since >= seen.ms
      if (free && (await this.#hold(seen?.etag))) return this.#checkConditions()
      const pause = Math.min(LONGEST_LOOK_PAUSE_MS, this.#ms / RENEWALS)
      await sleep(pause * Math.random(), undefined, { signal: this.signal })
    }
  }

  /** Resolves when the lease has ended. */
  async keepRenewing(): Promise<void> {
    while (!this.signal.aborted) {
      try {
        await sleep(this.#ms / RENEWALS, undefined, { signal: this.signal })
        if (!(await this.#hold(this.#etag))) this.#lose()
      } catch {
        // The next renewal may get through before the lease runs out.
      }
    }
  }

  end(reason?: unknown): void {
    clearTimeout(this.#expiry)
    this.#controller.abort(reason)
  }

  async release(): Promise<void> {
    if (this.#writes === 0) return
    const signal = AbortSignal.timeout(this.#ms)
    // A renewal that was cut short may change the ETag, even now.
    for (let attempt = 0; attempt < 2; attempt++) {
      const seen = await this.#read(signal)
      if (seen?.holder !== this.#holder || (await this.#write(0, seen.etag, signal)) !== undefined) return
    }
  }

  /** Takes or renews the lease, if its object is still the one with this ETag. */
  async #hold(etag: string | undefined): Promise<boolean> {
    const start = performance.now()
    const written = await this.#write(this.#ms, etag, this.signal)
    if (written === undefined) {
      // An earlier try may have been applied though its answer was lost.
      const seen = await this.#read(this.signal)
      if (seen?.holder !== this.#holder) return false
      if (seen.etag === etag)
        throw new IOError(`${this.#bucket.where}: the lease cannot be renewed.`, { transient: true })
      return this.#hold(seen.etag)
    }
    this.#etag = written
    clearTimeout(this.#expiry)
    if (!this.signal.aborted)
      this.#expiry = setTimeout(() => this.#lose(), start + this.#ms * USABLE_SHARE - performance.now())
    return true
  }

  /** A server that ignores conditions would give the lease to all who ask. */
  async #checkConditions(): Promise<void> {
    for (const etag of [undefined, `"${'0'.repeat(32)}"`]) {
      if ((await this.#write(this.#ms, etag, this.signal)) === undefined) continue
      throw this.#unsupported('ignores If-Match or If-None-Match on writes, so jobs could overlap')
    }
  }

  #unsupported(fault: string): UnsupportedError {
    return new UnsupportedError(
      `${this.#bucket.where}: the server ${fault}. On this server a job works only as a dry run. exclusive and ` +
        'restore work only with the option shared: false.',
    )
  }

  #lose(): void {
    this.end(new LockedError(`${this.#bucket.where}: the job lost its lease, and has stopped. Run it again.`))
  }

  /** Gives the new ETag, or `undefined` if the object is not as `etag` says. */
  async #write(ms: number, etag: string | undefined, signal: AbortSignal): Promise<string | undefined> {
    const Body = `cairnstore lease 1 holder ${this.#holder} for ${ms} ms, write ${++this.#writes}\n`
    const condition =
      etag === undefined ? { IfNoneMatch: '*' } : { IfMatch: this.#unquoted ? etag.replaceAll('"', '') : etag }
    try {
      return (await this.#bucket.upload({ Key: this.#name, Body, ...condition }, signal)) ?? ''
    } catch (error) {
      if ([404, 409].includes(statusOf(error) ?? 0)) return undefined
      if (statusOf(error) !== 412) throw error
    }
    if ((await this.#read(signal))?.etag !== etag) return undefined
    // The object is unchanged, since an ETag never recurs. So the server refused a condition that held.
    if (etag === undefined || this.#unquoted)
      throw this.#unsupported('refuses a write whose If-Match or If-None-Match holds')
    this.#unquoted = true
    return this.#write(ms, etag, signal)
  }

  async #read(signal: AbortSignal): Promise<Seen | undefined> {
    const found = await this.#bucket.download(this.#name, signal)
    if (!found) return undefined
    const text = new TextDecoder().decode(found.body)
    if (/^cairnstore lease (?!1 )\d+ /.test(text)) {
      throw new UnsupportedError(`${this.#bucket.where}: its lease is of a later format. Upgrade cairnstore.`)
    }
    // A damaged lease runs out like any other.
    const [, holder, ms = this.#ms] = LEASE.exec(text) ?? []
    return { etag: found.etag, holder, ms: Number(ms) }
  }
}
