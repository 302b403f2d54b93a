import { once } from 'node:events'
import { InvalidArgumentError } from '#core'
import { serveChanges } from '#replica'
import { bearerToken } from '../bearer-token.js'
import type { JournalChoice } from '../change-source.js'
import { changeSourceIn } from '../joined.js'
import type { Invocation } from '../invocation.js'

interface ServeOptions extends JournalChoice {
  host: string
  port: number
  maxConnections?: number
  tokenFile?: string
}

/** `cairnstore serve` */
export async function serve(run: Invocation, options: ServeOptions, directory: string): Promise<void> {
  const { host, port, maxConnections } = options
  const token = await bearerToken(options.tokenFile)
  run.endless = true
  await run.reading(directory, async ({ store }) => {
    const journal = await changeSourceIn(store, directory, options.journal)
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
