import { once } from 'node:events'
import { InvalidArgumentError } from '#core'
import { serveChanges } from '#replica'
import { bearerToken } from '../bearer-token.js'
import { type SourceOptions, withJournalIn } from '../change-source.js'
import type { Invocation } from '../invocation.js'

interface ServeOptions extends SourceOptions {
  host: string
  port: number
  maxConnections?: number
}

/** `cairnstore serve` */
export async function serve(run: Invocation, options: ServeOptions, directory: string): Promise<void> {
  const { host, port, maxConnections } = options
  const token = await bearerToken(options.tokenFile)
  run.endless = true
  await withJournalIn(run, directory, options, async (journal) => {
    const server = await serveChanges(journal, { host, port, token, maxConnections }).catch((cause: unknown) => {
      if (token !== undefined || !(cause instanceof InvalidArgumentError)) throw cause
      throw new InvalidArgumentError(`${cause.message} Put it in CAIRNSTORE_TOKEN, or use --token-file.`, { cause })
    })
    try {
      await run.result({ url: server.url }, `Serving the changes of ${directory} at ${server.url} until Ctrl-C.`)
      if (!run.signal.aborted) await once(run.signal, 'abort')
    } finally {
      await server.close()
    }
  })
}
