import { type Datastore, InvalidArgumentError, paginate } from '#core'
import { inBatches } from '../batches.js'
import type { Invocation } from '../invocation.js'
import { showKey, toJson } from '../terminal/harmless.js'

interface ListOptions {
  prefix?: string
  reverse?: boolean
  limit?: number
  cursor?: string
}

/** `cairnstore ls` */
export async function ls(run: Invocation, options: ListOptions, directory: string): Promise<void> {
  const { prefix, reverse, limit, cursor } = options
  if (limit === undefined) {
    if (cursor !== undefined) throw new InvalidArgumentError('--cursor needs --limit, as the page before it had.')
    return run.reading(directory, ({ store }) => listAll(run, store, options))
  }
  const query = { prefix, reverse, limit, cursor, signal: run.signal }
  const page = await run.reading(directory, ({ store }) => paginate(store, query))
  const keys = page.entries.map(({ key }) => key)
  await run.result({ keys, cursor: page.cursor }, keys.map(showKey))
  if (page.cursor !== undefined && !run.json) run.warn(`Next page: --cursor ${page.cursor}`)
}

async function listAll(run: Invocation, store: Datastore, { prefix, reverse }: ListOptions): Promise<void> {
  const keys = store.queryKeys({ prefix, reverse }, { signal: run.signal })
  let before = '{"keys":['
  for await (const batch of inBatches(keys, (key) => key.length)) {
    await run.write(run.json ? before + batch.map(toJson).join(',') : `${batch.map(showKey).join('\n')}\n`)
    before = ','
  }
  if (run.json) await run.write(before === ',' ? ']}\n' : '{"keys":[]}\n')
}
