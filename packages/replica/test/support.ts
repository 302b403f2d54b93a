import { once } from 'node:events'
import { createServer } from 'node:http'
import { serveChanges } from 'cairnstore/replica'
import { onTestFinished } from 'vitest'

/** Serves a listener on loopback until the test ends. Resolves with its URL. */
export async function listen(listener) {
  const server = createServer(listener).listen(0, '127.0.0.1')
  onTestFinished(() => void server.close().closeAllConnections())
  await once(server, 'listening')
  return `http://127.0.0.1:${server.address().port}/`
}

export async function serve(journal, options?) {
  const server = await serveChanges(journal, options)
  onTestFinished(() => server.close())
  return server.url
}

/** A source whose streams fail, which cuts them, after as many messages as `cutAfter` says for each in turn. */
export function cutting(journal, cutAfter, onCut?) {
  return {
    async *changes(options) {
      const limit = cutAfter.shift() ?? Infinity
      for await (const message of journal.changes(options)) {
        if (message.count === limit) {
          await onCut?.()
          throw new Error('Cut')
        }
        yield message
      }
    },
  }
}
