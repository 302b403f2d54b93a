import { type CallOptions, type Datastore, InvalidArgumentError } from '#core'
import type { Cursor } from '#journal'
import { checkOptions, checkStore, checkType, routesOf } from '#kit'
import { readRecord } from './record.js'
import { ListingCutError } from './resumption.js'
import { type ChangeSource, checkSource } from './source.js'
import { Target } from './target.js'

/** Options of `replicate`. */
export interface ReplicateOptions extends CallOptions {
  /** Go on following the source, until the signal aborts. */
  live?: boolean | undefined
  /** Ignore the saved token and copy everything anew. This is the way on after a `CursorError`. */
  restart?: boolean | undefined
  /** Called each time that the store has become equal to the source as of this cursor. */
  onCheckpoint?: ((cursor: Cursor) => void) | undefined
}

/**
 * Makes the store equal to the source: its first run deletes all else that the store holds. It keeps its token in the
 * store, so it can be killed at any moment and run again.
 */
export async function replicate(source: ChangeSource, store: Datastore, options: ReplicateOptions = {}): Promise<void> {
  checkSource('source', source)
  checkStore('store', store)
  checkOptions(options)
  const { live, restart, onCheckpoint, ...callOptions } = options
  checkType('live', live, 'boolean')
  checkType('restart', restart, 'boolean')
  checkType('onCheckpoint', onCheckpoint, 'function')
  const local = 'scan' in source ? (source as unknown as Datastore) : undefined
  if (local && (holds(store, local) || holds(local, store))) {
    throw new InvalidArgumentError('A journal cannot be replicated into a store above or beneath itself.')
  }

  for (let record = restart ? {} : await readRecord(store, callOptions); ;) {
    const { token, ahead } = record
    const target = new Target(store, record, callOptions)
    // Only a stream that ends shows that an idle source lacks what the store is ahead by.
    const catchesUp = live && ahead !== undefined
    try {
      for await (const message of source.changes({
        ...callOptions,
        from: token ?? 'start',
        live: !catchesUp && live,
      })) {
        // Not before the source has answered: a wrong address or bearer token must cost nothing.
        if (token === undefined && message.count === 0) await target.empty()
        if (message.kind !== 'checkpoint') await target.apply(message.changes)
        else if (await target.reach(message.cursor)) onCheckpoint?.(message.cursor)
      }
      target.end()
      if (!catchesUp) return
      record = await readRecord(store, callOptions)
    } catch (error) {
      if (!(error instanceof ListingCutError)) throw error
    }
  }
}

function holds(stack: Datastore, store: Datastore): boolean {
  const [own] = routesOf(store)
  return routesOf(stack).some((route) => route.store === own?.store)
}
