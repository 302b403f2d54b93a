import { type CallOptions, type Datastore, InvalidArgumentError, UnsupportedError } from '#core'
import type { Cursor } from '#journal'
import { checkOptions, checkSelection, checkStore, checkType, markReplica, quote, routesOf, stackOf } from '#kit'
import { hasRecord, readRecord } from './record.js'
import { ListingCutError } from './resumption.js'
import { type ChangeSource, checkSource } from './source.js'
import { Target } from './target.js'
import { storeOf, verified } from './verified.js'

/** Options of `replicate`. */
export interface ReplicateOptions extends CallOptions {
  /** Go on following the source, until the signal aborts. */
  live?: boolean | undefined
  /**
   * If the store is not a replica yet, delete all that it holds. Without this, such a store must be empty, or the call
   * is `InvalidArgumentError`.
   */
  replace?: boolean | undefined
  /** Ignore the saved token and copy everything anew. This is the way on after a `CursorError`. */
  restart?: boolean | undefined
  /** Where the store cannot expire a key that has a deadline, keep it for ever. Without it: `UnsupportedError`. */
  ignoreDeadlines?: boolean | undefined
  /** Called each time that the store has become equal to the source as of this cursor. */
  onCheckpoint?: ((cursor: Cursor) => void) | undefined
}

/**
 * Makes the store equal to the source. Its first run needs an empty store, or `replace`. It keeps its token in the store,
 * so it can be killed at any moment and run again. From then on the store refuses other writes, until `promote`.
 */
export async function replicate(source: ChangeSource, store: Datastore, options: ReplicateOptions = {}): Promise<void> {
  checkSource('source', source)
  checkStore('store', store)
  checkOptions(options)
  checkSelection('replicate', options, ['live', 'replace', 'restart', 'ignoreDeadlines', 'onCheckpoint'])
  if (Reflect.get(options, 'dryRun')) throw new UnsupportedError('replicate has no dry run.')
  const { live, replace, restart, ignoreDeadlines = false, onCheckpoint, ...callOptions } = options
  checkType('live', live, 'boolean')
  checkType('replace', replace, 'boolean')
  checkType('restart', restart, 'boolean')
  checkType('ignoreDeadlines', ignoreDeadlines, 'boolean')
  checkType('onCheckpoint', onCheckpoint, 'function')
  const local = storeOf(source)
  if (local && (holds(store, local) || holds(local, store))) {
    throw new InvalidArgumentError('A journal cannot be replicated into a store above or beneath itself.')
  }

  const mayEmpty = async (): Promise<void> => {
    if (!replace) await checkReplicaOrEmpty(store, callOptions)
  }
  await mayEmpty()
  let record = restart ? {} : await readRecord(store, callOptions)
  if (record.restored && !replace) {
    throw new InvalidArgumentError(
      "The target was restored from a replica's backup, and may have taken writes since. Nothing was changed. " +
        'To delete all that it holds and copy everything anew, pass replace: true (--replace).',
    )
  }
  if (record.restored) record = {}
  for (;;) {
    const { token, ahead } = record
    const target = new Target(store, record, ignoreDeadlines, callOptions)
    // If the store holds changes past its token, first read a stream that ends. A live stream from an idle source would
    // never show that the source has lost them.
    const catchesUp = live && ahead !== undefined
    try {
      for await (const message of verified(source).changes({
        ...callOptions,
        from: token ?? 'start',
        live: !catchesUp && live,
        ...(!ignoreDeadlines && !stackOf(store).expires && { deadlines: false }),
      })) {
        // Not before the source has answered: a wrong address or bearer token must cost nothing.
        if (message.count === 0) {
          if (token === undefined) await mayEmpty()
          await markReplica(store, true, callOptions)
          if (token === undefined) await target.empty()
        }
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

/** A first run deletes all that the store holds, which a mistyped path must not bring about. */
async function checkReplicaOrEmpty(store: Datastore, options: CallOptions): Promise<void> {
  if (await hasRecord(store, options)) return
  const [key] = await store.queryKeys({ limit: 1, ordered: false }, { ...options, withBlobs: true }).toArray()
  if (key === undefined) return
  throw new InvalidArgumentError(
    `The target is no replica, and is not empty: it holds ${quote(key)}. Nothing was changed. ` +
      'To delete all that it holds, pass replace: true (--replace).',
  )
}

function holds(stack: Datastore, store: Datastore): boolean {
  const [own] = routesOf(store)
  return routesOf(stack).some((route) => route.store === own?.store)
}
