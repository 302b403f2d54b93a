import { type CallOptions, type Datastore, UnsupportedError } from '#core'
import { journalOf } from '#journal'
import { checkOptions, checkStore, markReplica, stackOf } from '#kit'
import { RECORD_KEY, hasRecord, readRecord } from './record.js'

/**
 * Makes a replica a store of its own, which takes the app's writes and no more from `replicate`. If its stack has a
 * journal, that gets the source's watermark as its head.
 *
 * @returns False if it was no replica.
 */
export async function promote(store: Datastore, options: CallOptions = {}): Promise<boolean> {
  checkStore('store', store)
  checkOptions(options)
  const isReplica = await hasRecord(store, options)
  const { token, watermark = -1, id } = await readRecord(store, options)
  if (isReplica && token === undefined) {
    throw new UnsupportedError(
      'The replica has not finished its first copy, so keys are missing. Nothing was changed. Let replicate catch up.',
    )
  }
  const hasJournal = watermark >= 0 && stackOf(store).layers.some(({ role }) => role === 'journal')
  const journal = hasJournal ? journalOf(store) : undefined
  // Set the journal's head before the app can write. Without it, an indexer would apply its blocks again.
  if (journal && (await journal.head(options)).watermark < watermark) {
    await journal.commit([], { watermark, id }, options)
    await journal.finalize(watermark, options)
  }
  // If the record stayed, a later `replicate` would take the store for a replica that is up to date.
  const forget = (): Promise<void> => store.delete(RECORD_KEY, { ...options, sync: true })
  if (isReplica) await forget()
  const wasMarked = await markReplica(store, false, options)
  // A running `replicate` may have saved the record again. Its writes are refused from now on.
  if (await hasRecord(store, options)) await forget()
  return isReplica || wasMarked
}
