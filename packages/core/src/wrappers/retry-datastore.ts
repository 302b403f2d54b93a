import {
  type CallOptions,
  type Datastore,
  type Entry,
  IOError,
  InvalidArgumentError,
  type Range,
  type ReadOptions,
  WrappingDatastore,
} from '../framework.js'
import {
  checkCount,
  checkObject,
  checkType,
  drive,
  forwardWrite,
  getEntries,
  invalid,
  rangeAfter,
  sleep,
} from '../kit.js'

/** Options of `RetryDatastore`. */
export interface RetryOptions {
  /** How often a call is tried, the first time included. Default: 10. */
  attempts?: number | undefined
  /** The first pause is between half of this and all of it. Each later one may be twice as long. Default: 100. */
  minDelayMs?: number | undefined
  /** No pause is longer. Default: 5,000. */
  maxDelayMs?: number | undefined
  /** Called before each pause. If it throws, the call rejects with that. */
  onRetry?: ((retry: { error: IOError; attempt: number; delayMs: number }) => void) | undefined
}

/** A timer that is set for longer fires at once. */
const LONGEST_DELAY_MS = 2 ** 31 - 1

/**
 * Tries a call again, after a growing pause, while it fails with an `IOError` that is `transient`. Later calls on the
 * same key wait, so writes keep their order. A scan goes on after the last key that it gave.
 *
 * A batch with `expect` is tried again only if its error is also `unapplied`. Otherwise a second try could conflict
 * with the first, or apply it twice, so the caller gets the `IOError`.
 */
export class RetryDatastore extends WrappingDatastore {
  readonly #options: Record<'attempts' | 'minDelayMs' | 'maxDelayMs', number> & RetryOptions

  constructor(child: Datastore, options: RetryOptions = {}) {
    super(child, { type: 'retry' })
    checkObject('options', options)
    const { attempts = 10, onRetry, maxDelayMs = Math.max(5000, options.minDelayMs ?? 0) } = options
    const { minDelayMs = Math.min(100, maxDelayMs) } = options
    checkCount('attempts', attempts, 1)
    checkDelay('minDelayMs', options.minDelayMs)
    checkDelay('maxDelayMs', options.maxDelayMs)
    checkType('onRetry', onRetry, 'function')
    if (maxDelayMs < minDelayMs) {
      throw new InvalidArgumentError(`maxDelayMs (${maxDelayMs}) must not be less than minDelayMs (${minDelayMs}).`)
    }
    this.#options = { attempts, minDelayMs, maxDelayMs, onRetry }
    drive(this, {
      open: (given, openAll) => this.#retry(given, () => openAll(given)),
      get: (key, given) => this.#retry(given, () => this.child.get(key, given)),
      getMany: (keys, given) => this.#retry(given, () => this.child.getMany(keys, given)),
      getEntries: (keys, given) => this.#retry(given, () => getEntries(this.child, keys, given)),
      has: (key, given) => this.#retry(given, () => this.child.has(key, given)),
      write: (operations, given, method) => {
        const repeatable = given.expect === undefined || operations.length === 0
        return this.#retry(given, () => forwardWrite(this.child, operations, given, method), repeatable)
      },
      sync: (given) => this.#retry(given, () => this.child.sync(given)),
      scan: (range, given) => this.#scan(range, given),
    })
  }

  async #retry<T>(options: CallOptions, call: () => Promise<T>, repeatable = true): Promise<T> {
    let mayBeApplied = false
    for (let attempt = 1; ; attempt++) {
      try {
        return await call()
      } catch (caught) {
        const unapplied = caught instanceof IOError && caught.unapplied
        if (!unapplied && !repeatable) throw caught
        // This try was not applied, but an earlier try may have been, so the error must not say `unapplied`.
        const error =
          unapplied && mayBeApplied
            ? new IOError(caught.message, { cause: caught, transient: caught.transient })
            : caught
        mayBeApplied ||= !unapplied
        await this.#pauseAfter(error, attempt, options)
      }
    }
  }

  async *#scan(range: Range, options: ReadOptions): AsyncGenerator<Entry[], void> {
    // Only a scan in order can be taken up again at a key.
    let rest: Range = { ...range, ordered: true }
    for (let attempt = 1; ; attempt++) {
      try {
        for await (const chunk of this.child.scan(rest, options)) {
          const last = chunk.at(-1)
          if (!last) continue
          rest = { ...rangeAfter(rest, last.key), limit: rest.limit && Math.max(0, rest.limit - chunk.length) }
          attempt = 1
          yield chunk
        }
        return
      } catch (error) {
        await this.#pauseAfter(error, attempt, options)
      }
    }
  }

  /** Throws the error unless the call is to be tried again. */
  async #pauseAfter(error: unknown, attempt: number, { signal }: CallOptions): Promise<void> {
    const { attempts, minDelayMs, maxDelayMs, onRetry } = this.#options
    if (!(error instanceof IOError) || !error.transient || attempt >= attempts) throw error
    signal?.throwIfAborted()
    const longest = Math.min(maxDelayMs, minDelayMs * 2 ** Math.min(attempt - 1, 31))
    const delayMs = (longest * (1 + Math.random())) / 2
    onRetry?.({ error, attempt, delayMs })
    await sleep(delayMs, signal)
    signal?.throwIfAborted()
  }
}

function checkDelay(name: string, delayMs: number | undefined): void {
  if (delayMs === undefined || (typeof delayMs === 'number' && delayMs >= 0 && delayMs <= LONGEST_DELAY_MS)) return
  throw invalid(name, `a number from 0 to ${LONGEST_DELAY_MS}`, delayMs)
}
