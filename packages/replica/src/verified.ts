import type { Datastore } from '#core'
import { verifyStored } from '#kit'
import type { ChangeSource } from './source.js'

/** The source as a store, if it is one. */
export function storeOf(source: ChangeSource): Datastore | undefined {
  return 'scan' in source ? (source as unknown as Datastore) : undefined
}

/** The same source, but a listing fails before its first checkpoint if the store may have given damage as data. */
export function verified(source: ChangeSource, store = storeOf(source)): ChangeSource {
  if (!store) return source
  return {
    async *changes(options = {}) {
      const { from = 'start', prefix, live: _live, deadlines: _deadlines, ...callOptions } = options
      const verify = (): Promise<void> => verifyStored(store, { ...callOptions, prefix })
      let isListing = from === 'start'
      if (isListing) await verify()
      for await (const message of source.changes(options)) {
        if (isListing && message.kind === 'checkpoint') {
          await verify()
          isListing = false
        }
        yield message
      }
    },
  }
}
