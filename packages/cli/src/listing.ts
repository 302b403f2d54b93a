// How `ls` and `lookup` print keys.

import { InvalidArgumentError, type Page } from '#core'
import { keysOf } from '#kit'
import { inBatches } from './batches.js'
import type { Invocation } from './invocation.js'
import { showKey, toJson } from './terminal/harmless.js'

export interface PageOptions {
  limit?: number
  cursor?: string
}

export function checkPageOptions({ limit, cursor }: PageOptions): void {
  if (limit !== undefined || cursor === undefined) return
  throw new InvalidArgumentError('--cursor needs --limit, as the page before it had.')
}

export async function printPage(run: Invocation, { entries, cursor }: Page): Promise<void> {
  const keys = keysOf(entries)
  await run.result({ keys, cursor }, keys.map(showKey))
  if (cursor !== undefined && !run.json) run.warn(`Next page: --cursor ${cursor}`)
}

export async function printAll(run: Invocation, keys: AsyncIterable<string>): Promise<void> {
  let before = '{"keys":['
  for await (const batch of inBatches(keys, (key) => key.length)) {
    await run.write(run.json ? before + batch.map(toJson).join(',') : `${batch.map(showKey).join('\n')}\n`)
    before = ','
  }
  if (run.json) await run.write(before === ',' ? ']}\n' : '{"keys":[]}\n')
}
