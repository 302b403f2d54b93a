import { once } from 'node:events'
import { createServer } from 'node:http'
import { type AddressInfo, isIPv6 } from 'node:net'
import { IOError, InvalidArgumentError } from '#core'
import { checkType, invalid, messageOf, quote } from '#kit'
import { isLoopback } from './access.js'
import { type ChangesHandlerOptions, DEFAULT_MAX_CONNECTIONS, changesHandler } from './changes-handler.js'
import type { ChangeSource } from './source.js'

/** Options of `serveChanges`. */
export interface ServeChangesOptions extends ChangesHandlerOptions {
  /** Default: 127.0.0.1. Any host but loopback needs a `token`. */
  host?: string | undefined
  /** Default: a free one. */
  port?: number | undefined
}

/** A listening server. */
export interface ChangesServer extends AsyncDisposable {
  /** What to give `remoteJournal`. */
  readonly url: string
  /** Cuts the open streams and stops listening. The journal stays open. */
  close(): Promise<void>
}

/** Sockets beyond the streams, so that a client over the limit can still be told so. */
const SPARE_SOCKETS = 64
const REQUEST_TIMEOUT_MS = 10_000

/** Starts an HTTP server with `changesHandler`. */
export async function serveChanges(journal: ChangeSource, options: ServeChangesOptions = {}): Promise<ChangesServer> {
  const handler = changesHandler(journal, options)
  const { host = '127.0.0.1', port = 0, token, maxConnections = DEFAULT_MAX_CONNECTIONS } = options
  checkType('host', host, 'string')
  if (!Number.isInteger(port) || port < 0 || port > 65535) throw invalid('port', 'a whole number from 0 to 65535', port)
  if (token === undefined && !isLoopback(host)) {
    throw new InvalidArgumentError(`Serving on ${quote(host)} would let other machines read the store. Give a token.`)
  }

  const server = createServer({ headersTimeout: REQUEST_TIMEOUT_MS, requestTimeout: REQUEST_TIMEOUT_MS }, handler)
  server.maxConnections = maxConnections + SPARE_SOCKETS
  try {
    await once(server.listen(port, host), 'listening')
  } catch (error) {
    throw new IOError(`Cannot listen on ${quote(host)}, port ${port}: ${messageOf(error)}`, { cause: error })
  }
  const { address, port: bound } = server.address() as AddressInfo
  const close = (): Promise<void> =>
    new Promise((resolve) => {
      server.close(() => resolve())
      server.closeAllConnections()
    })
  return { url: `http://${isIPv6(address) ? `[${address}]` : address}:${bound}/`, close, [Symbol.asyncDispose]: close }
}
