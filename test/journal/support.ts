import { WrappingDatastore } from 'cairnstore'
import { JournalDatastore } from 'cairnstore/journal'
import { MemoryDatastore } from 'cairnstore/level'
import { onTestFinished } from 'vitest'
import { bytes, text } from '../support/values.js'

export const put = (key, value = key) => ({ type: 'put', key, value: typeof value === 'string' ? bytes(value) : value })
export const remove = (key) => ({ type: 'delete', key })

export function newJournal(child = new MemoryDatastore(), options?) {
  const journal = new JournalDatastore(child, options)
  onTestFinished(() => journal.close())
  return journal
}

/** Commits each watermark in turn, with a row of its own and an overwrite of `/tip`. Resolves with the last cursor. */
export async function commitRange(journal, first, last, branch = 'a') {
  let cursor
  for (let watermark = first; watermark <= last; watermark++) {
    const id = `${watermark}${branch}`
    cursor = await journal.commit([put(`/rows/${watermark}`, id), put('/tip', id)], { watermark, id })
  }
  return cursor
}

export async function collect(messages) {
  const all = []
  for await (const message of messages) all.push(message)
  return all
}

/** A message in a few words, such as `data /a=1@3`. */
export function brief(message) {
  if (message.kind === 'checkpoint') return `checkpoint ${message.cursor.watermark}`
  const changes = message.changes.map(({ key, value, watermark }) => `${key}=${text(value) ?? '-'}@${watermark}`)
  return [message.kind === 'data' ? 'data' : `rewind ${message.backTo.watermark}`, ...changes].join(' ')
}

export const briefs = async (messages) => (await collect(messages)).map(brief)

/** Hands each batch to `onBatch`, with the function that writes it. */
export class InterceptingDatastore extends WrappingDatastore {
  onBatch = undefined

  batch(operations, options) {
    const write = () => super.batch(operations, options)
    return this.onBatch ? this.onBatch(write, operations, options) : write()
  }
}
