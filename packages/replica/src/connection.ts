import { once } from 'node:events'
import http, { type IncomingMessage, type OutgoingHttpHeaders } from 'node:http'
import https from 'node:https'
import { DatastoreError, IOError, InvalidArgumentError, UnsupportedError } from '#core'
import type { Message } from '#journal'
import { messageOf, onAbort, onDrop, quote } from '#kit'
import { readLines } from './read-lines.js'
import { type Refusal, errorOf } from './wire-errors.js'
import { type Notice, PROTOCOL_VERSIONS, type ProtocolVersion, VERSION_HEADER } from './wire.js'

/** One request for a stream. */
interface Request {
  url: URL
  version: ProtocolVersion
  headers: OutgoingHttpHeaders
  timeoutMs: number
  signal: AbortSignal | undefined
}

/** The messages of one response. It ends only where the server says that the stream does; a cut is a transient `IOError`. */
export async function* connect(asked: Request): AsyncGenerator<Message, void> {
  const { url, version, headers, timeoutMs, signal } = asked
  signal?.throwIfAborted()
  const where = url.origin + url.pathname
  const request = (url.protocol === 'https:' ? https : http).get(url, {
    headers: { ...headers, [VERSION_HEADER]: version },
    agent: false,
  })
  // Once there is a response, its body reports the same failure.
  request.on('error', () => {})
  const stopListening = onAbort(signal, () => request.destroy())
  const hangUp = (): void => {
    stopListening()
    request.destroy()
  }
  // The socket outlives a stream that is dropped.
  const stopWatching = onDrop(hangUp)

  let silent = false
  /** Only the server's silence counts, not the time that our consumer takes. */
  const inTime = async <T>(waiting: Promise<T>): Promise<T> => {
    const timer = setTimeout(() => {
      silent = true
      request.destroy()
    }, timeoutMs)
    return waiting.finally(() => clearTimeout(timer))
  }
  async function* chunksOf(response: IncomingMessage): AsyncGenerator<Buffer, void> {
    const chunks = response[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>
    for (let step; !(step = await inTime(chunks.next())).done;) yield step.value
  }

  try {
    const [response] = (await inTime(once(request, 'response'))) as [IncomingMessage]
    // A server that has only version 1 refuses any other.
    if (response.statusCode === 400 && version !== '1' && response.headers[VERSION_HEADER] === '1') {
      return yield* connect({ ...asked, version: '1' })
    }
    const lines = readLines(chunksOf(response))
    if (response.statusCode !== 200)
      throw errorOf(where, { ...(await refusalIn(lines)), status: response.statusCode ?? 0 })
    checkVersion(where, response.headers[VERSION_HEADER])
    for await (const line of lines) {
      if (line.kind === 'end') return
      if (line.kind === 'error') throw errorOf(where, line)
      if ('count' in line) yield line
    }
    throw new Error('the response ended before the stream did')
  } catch (error) {
    signal?.throwIfAborted()
    if (error instanceof DatastoreError) throw error
    const what = silent ? `nothing came for ${timeoutMs} ms` : messageOf(error)
    throw new IOError(`${where}: ${what}.`, { cause: error, transient: true })
  } finally {
    stopWatching()
    hangUp()
  }
}

/** A proxy's error page says nothing that we can read, and its status has to do. */
async function refusalIn(lines: AsyncGenerator<Message | Notice, void>): Promise<Partial<Refusal>> {
  const first = await lines.next().catch(() => {})
  return first?.value?.kind === 'error' ? first.value : {}
}

function checkVersion(where: string, version: string | string[] | undefined): void {
  if (version === undefined) throw new InvalidArgumentError(`${where} does not serve a change stream. Check the URL.`)
  if (!PROTOCOL_VERSIONS.includes(version as ProtocolVersion)) {
    throw new UnsupportedError(
      `${where} speaks protocol ${quote(String(version))}, and this cairnstore speaks ${PROTOCOL_VERSIONS.join(' and ')}.`,
    )
  }
}
