import { once } from 'node:events'
import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http'
import { InvalidArgumentError, UnsupportedError } from '#core'
import type { ChangesOptions } from '#journal'
import { breathe, checkCount, checkObject, checkType, invalid, quote } from '#kit'
import { bears, checkToken, isLoopback } from './access.js'
import { type ChangeSource, checkSource } from './source.js'
import { verified } from './verified.js'
import { type Refusal, refusalOf } from './wire-errors.js'
import {
  CONTENT_TYPE,
  FROM_HEADER,
  PROTOCOL_VERSIONS,
  type ProtocolVersion,
  VERSION_HEADER,
  messageLines,
  noticeLine,
} from './wire.js'

/** Options of `changesHandler`. */
export interface ChangesHandlerOptions {
  /** The bearer token that clients must send. Without one, only requests on and to loopback are served. */
  token?: string | undefined
  /** How many streams may be open at once. More get 429. Default: 64. */
  maxConnections?: number | undefined
  /** How often a stream with nothing to send says that it is alive. Default: 10 seconds. */
  heartbeatMs?: number | undefined
  /** A client that takes nothing for this long is cut off, since its stream keeps history from `gc`. Default: 5 minutes. */
  stallMs?: number | undefined
  /** Hears of the journal's own failures, of which clients learn only the code. */
  onError?: ((error: unknown) => void) | undefined
}

export const DEFAULT_MAX_CONNECTIONS = 64
/** The longest that a timer can wait. */
const MAX_MS = 2 ** 31 - 1

/** A proxy on this machine makes anyone's request come from loopback. */
const PROXY_HEADERS = ['forwarded', 'via', 'x-forwarded-for', 'x-forwarded-host', 'x-real-ip']

const HEADERS = { 'content-type': CONTENT_TYPE, 'cache-control': 'no-store' }
const HEADERS_BY_STATUS: Record<number, Record<string, string>> = {
  401: { 'www-authenticate': 'Bearer' },
  405: { allow: 'GET' },
  429: { 'retry-after': '1' },
}

/** Serves a journal's `changes`, on any path, for `createServer` of node:http or node:https. */
export function changesHandler(journal: ChangeSource, options: ChangesHandlerOptions = {}): RequestListener {
  checkSource('journal', journal)
  checkObject('options', options)
  const { token, maxConnections = DEFAULT_MAX_CONNECTIONS, heartbeatMs = 10_000, stallMs = 300_000, onError } = options
  checkToken(token)
  checkCount('maxConnections', maxConnections, 1)
  checkDuration('heartbeatMs', heartbeatMs)
  checkDuration('stallMs', stallMs)
  checkType('onError', onError, 'function')
  let connections = 0

  const serve = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const gone = new AbortController()
    response.once('close', () => gone.abort())
    connections++
    const heartbeat = setInterval(() => {
      if (!response.writableNeedDrain) write(response, noticeLine({ kind: 'heartbeat' }))
    }, heartbeatMs)
    try {
      for await (const message of verified(journal).changes({ ...optionsOf(request), signal: gone.signal })) {
        for (const line of messageLines(message, versionOf(request))) {
          if (!write(response, line)) await drained(response, stallMs, gone.signal)
          await breathe()
        }
        heartbeat.refresh()
      }
      write(response, noticeLine({ kind: 'end' }))
      response.end()
    } catch (error) {
      if (gone.signal.aborted) return
      const refusal = refusalOf(error)
      refuse(response, refusal)
      if (refusal.status === 500) onError?.(error)
    } finally {
      clearInterval(heartbeat)
      connections--
    }
  }

  return (request, response) => {
    const refusal = whyNotAllowed(request, token)
    if (refusal) return refuse(response, refusal)
    if (connections >= maxConnections) {
      return refuse(response, { status: 429, code: 'ERR_BUSY', message: `All ${maxConnections} streams are in use.` })
    }
    // The client may have disconnected while earlier middleware ran, and then no 'close' event is left to come.
    if (!request.socket.destroyed) void serve(request, response)
  }
}

export function checkDuration(name: string, ms: number): void {
  if (!Number.isInteger(ms) || ms < 1 || ms > MAX_MS) throw invalid(name, `a whole number from 1 to ${MAX_MS}`, ms)
}

function whyNotAllowed({ headers, method, socket }: IncomingMessage, token: string | undefined): Refusal | undefined {
  if (token === undefined) {
    // A web page can point a name of its own at loopback, but cannot choose the Host header. A Unix socket has no address.
    const host = (headers.host ?? 'localhost').replace(/:\d+$/, '')
    const isProxied = PROXY_HEADERS.some((name) => name in headers)
    if (isProxied || !isLoopback(socket.localAddress ?? 'localhost') || !isLoopback(host)) {
      return {
        status: 403,
        code: 'ERR_ACCESS',
        message: 'This server has no bearer token, so it serves only loopback, and no proxy.',
      }
    }
  } else if (!bears(headers.authorization, token)) {
    return { status: 401, code: 'ERR_ACCESS', message: 'The bearer token is missing or wrong.' }
  }
  return method === 'GET' ? undefined : { status: 405, code: 'ERR_INVALID_ARGUMENT', message: 'Only GET is served.' }
}

function headersOf({ req }: ServerResponse): Record<string, string> {
  return { ...HEADERS, [VERSION_HEADER]: versionOf(req) }
}

/** The version to answer in. */
function versionOf({ headers }: IncomingMessage): ProtocolVersion {
  return (headers[VERSION_HEADER] ?? '1') === '1' ? '1' : '2'
}

function optionsOf(request: IncomingMessage): ChangesOptions {
  const { headers, url = '' } = request
  const version = headers[VERSION_HEADER] ?? '1'
  if (version !== versionOf(request)) {
    throw new UnsupportedError(
      `This server speaks protocol ${PROTOCOL_VERSIONS.join(' and ')}, not ${quote(String(version))}.`,
    )
  }
  const query = new URLSearchParams(/\?(.*)/s.exec(url)?.[1])
  // A misspelt parameter, or a token in the wrong place, must not quietly stream something else.
  const unknown = [...query.keys()].find((name) => name !== 'prefix' && name !== 'live')
  if (unknown !== undefined) {
    throw new InvalidArgumentError(
      `The parameter ${quote(unknown)} is unknown. There are prefix and live; a token goes in the header Cairnstore-From.`,
    )
  }
  const live = query.get('live') ?? 'false'
  if (live !== 'true' && live !== 'false') throw new InvalidArgumentError(`live must be true or false.`)
  const from = headers[FROM_HEADER]?.toString()
  return {
    from,
    prefix: query.get('prefix') ?? undefined,
    live: live === 'true',
    ...(version === '1' && { deadlines: false }),
  }
}

/** The status is not sent until the first line, so that a bad token can still get an error status. */
function write(response: ServerResponse, line: string): boolean {
  if (!response.headersSent) response.writeHead(200, headersOf(response))
  return response.write(line)
}

async function drained(response: ServerResponse, stallMs: number, signal: AbortSignal): Promise<void> {
  const timer = setTimeout(() => response.destroy(), stallMs)
  try {
    await once(response, 'drain', { signal })
  } finally {
    clearTimeout(timer)
  }
}

function refuse(response: ServerResponse, { status, code, message }: Refusal): void {
  if (!response.headersSent)
    response.writeHead(status, { ...headersOf(response), ...HEADERS_BY_STATUS[status], connection: 'close' })
  response.end(noticeLine({ kind: 'error', code, message }))
}
