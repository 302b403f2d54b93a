import type { CallOptions, Entry, Operation, ReadOptions } from '#core'
import { type RecordKeeper, boundsOfPrefix, putOf, successor } from '#kit'
import type { Ledger } from './ledger.js'
import { deleteRange } from './prune.js'
import { HEAD_KEY, JOURNAL_PREFIX, RESTORED_HEAD_KEY, isOwnKey } from './record-keys.js'
import { damaged, decodeState, newState, randomId } from './state.js'

/** Hands a journal's records to `backup`, and takes them back from `restore`. */
export class JournalRecords implements RecordKeeper {
  readonly name = 'journal'
  readonly #ledger: Ledger

  constructor(ledger: Ledger) {
    this.#ledger = ledger
  }

  read(options: ReadOptions): AsyncIterable<Entry[]> {
    return this.#ledger.child.scan(boundsOfPrefix(JOURNAL_PREFIX), options)
  }

  beginRestore(options: CallOptions): Promise<void> {
    const ledger = this.#ledger
    return ledger.discardingTurn(options, async () => {
      await ledger.overwrite({ ...newState(ledger.state.name, ledger.epoch), restoring: true }, [], options)
      const { gte, lt } = boundsOfPrefix(JOURNAL_PREFIX)
      await deleteRange(ledger.child, { gte, lt: HEAD_KEY }, options)
      await deleteRange(ledger.child, { gte: successor(HEAD_KEY), lt }, options)
    })
  }

  write(entries: readonly Entry[], options: CallOptions): Promise<void> {
    return this.#ledger.turn(options, () => {
      const puts = entries.map(({ key, value }): Operation => {
        if (!isOwnKey(key)) throw damaged(key, "in the backup is not one of a journal's")
        return putOf(this.#ledger.child, { key: key === HEAD_KEY ? RESTORED_HEAD_KEY : key, value })
      })
      return this.#ledger.child.batch(puts, options)
    })
  }

  finishRestore(options: CallOptions): Promise<void> {
    const ledger = this.#ledger
    return this.#ledger.turn(options, async () => {
      const { name } = ledger.state
      const saved = await ledger.child.get(RESTORED_HEAD_KEY, options)
      // The source may have gone on since the backup, so none of its tokens can be trusted here.
      const state = saved ? { ...decodeState(saved), name, history: randomId() } : newState(name, ledger.epoch)
      await ledger.save(state, [{ type: 'delete', key: RESTORED_HEAD_KEY }], { ...options, sync: true })
    })
  }
}
