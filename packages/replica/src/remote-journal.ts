import { setTimeout as sleep } from 'node:timers/promises'
import { CursorError, IOError, InvalidArgumentError } from '#core'
import type { ChangesOptions, Message } from '#journal'
import { checkCount, checkObject, checkOptions, checkSelection, checkType, normalizePrefix, quote } from '#kit'
import { checkToken } from './access.js'
import { checkDuration } from './changes-handler.js'
import { connect } from './connection.js'
import { ListingCutError, Resumption } from './resumption.js'
import type { ChangeSource } from './source.js'
import { FROM_HEADER } from './wire.js'

/** Options of `remoteJournal`. */
export interface RemoteJournalOptions {
  /** The bearer token. */
  token?: string | undefined
  /** How often in a row it tries again before it gives up with `IOError`. Default: 6, or no end for a live stream. */
  retries?: number | undefined
  /** The longest wait before the first of those tries. It doubles with each, up to 10 seconds. Default: 100. */
  retryMs?: number | undefined
  /** A connection on which nothing comes for this long is taken for dead. Default: 30 seconds. */
  timeoutMs?: number | undefined
  /** Hears of each failure that is followed by another try. */
  onRetry?: ((error: IOError, delayMs: number) => void) | undefined
}

const DEFAULT_RETRIES = 6
const MAX_DELAY_MS = 10_000

/**
 * The journal that a `changesHandler` serves. Its streams reconnect by themselves, with no gap or repeat. They do not
 * try again after a 4xx, bar 408 and 429.
 */
export function remoteJournal(url: string | URL, options: RemoteJournalOptions = {}): ChangeSource {
  const base = parseUrl(url)
  checkObject('options', options)
  const { token, retries, retryMs = 100, timeoutMs = 30_000, onRetry } = options
  checkToken(token)
  checkCount('retries', retries)
  checkDuration('retryMs', retryMs)
  checkDuration('timeoutMs', timeoutMs)
  checkType('onRetry', onRetry, 'function')
  const authorization = token === undefined ? {} : { authorization: `Bearer ${token}` }

  async function* changes(given: ChangesOptions = {}): AsyncGenerator<Message, void> {
    checkChangesOptions(given)
    const { from = 'start', prefix, live = false, signal } = given
    const version = given.deadlines === false ? '1' : '2'
    const target = new URL(base)
    if (prefix !== undefined) target.searchParams.set('prefix', normalizePrefix(prefix))
    const liveTarget = new URL(target)
    liveTarget.searchParams.set('live', 'true')

    const resumption = new Resumption(from)
    for (let failures = 0; ;) {
      resumption.restart()
      const headers = { ...authorization, [FROM_HEADER]: resumption.from }
      // If changes past the last checkpoint were yielded, first ask for a stream that ends. A live stream from an idle
      // source would never show that the source has lost them.
      const follows = live && !resumption.isAhead
      try {
        for await (const received of connect({
          url: follows ? liveTarget : target,
          version,
          headers,
          timeoutMs,
          signal,
        })) {
          if (received.kind === 'checkpoint') failures = 0
          for (const message of resumption.take(received)) {
            failures = 0
            yield message
            signal?.throwIfAborted()
          }
        }
        resumption.end()
        if (follows || !live) return
      } catch (error) {
        signal?.throwIfAborted()
        if (!(error instanceof IOError && error.transient) || error instanceof ListingCutError) throw error
        if (failures >= (retries ?? (live ? Infinity : DEFAULT_RETRIES))) {
          throw new IOError(`${error.message} Gave up after ${failures + 1} tries.`, { cause: error })
        }
        // Clients that lost one server together should not all come back together.
        const delayMs = Math.ceil((Math.min(MAX_DELAY_MS, retryMs * 2 ** failures++) * (1 + Math.random())) / 2)
        onRetry?.(error, delayMs)
        await sleep(delayMs, undefined, { signal }).catch(() => signal?.throwIfAborted())
      }
    }
  }
  return { changes }
}

function parseUrl(url: string | URL): URL {
  const parsed = URL.canParse(String(url)) ? new URL(url) : undefined
  // The URL is not shown, since it may hold a secret.
  if (parsed?.protocol !== 'http:' && parsed?.protocol !== 'https:') {
    throw new InvalidArgumentError('url must be a whole http: or https: URL, such as "http://127.0.0.1:7070".')
  }
  if (parsed.username || parsed.password || parsed.search) {
    throw new InvalidArgumentError('url must have no user, password or query. Pass a token or a prefix as an option.')
  }
  return parsed
}

function checkChangesOptions(options: ChangesOptions): void {
  checkOptions(options)
  checkSelection('changes', options, ['from', 'prefix', 'live', 'deadlines'])
  const { from, prefix, live } = options
  checkType('from', from, 'string')
  checkType('prefix', prefix, 'string')
  checkType('live', live, 'boolean')
  if (from !== undefined && !/^[\x21-\x7e]{1,1024}$/.test(from)) {
    throw new CursorError(
      `The token ${quote(from)} is not one that a journal gives. Read from "start" to get a new one.`,
    )
  }
}
