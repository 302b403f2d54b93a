// How `ls` and `lookup` print keys and values.

import { type Entry, InvalidArgumentError, type Page } from '#core'
import { inBatches } from './batches.js'
import type { Invocation } from './invocation.js'
import { harmless, showKey, toJson } from './terminal/harmless.js'
import { showValue } from './terminal/show-value.js'

export interface ListOptions {
  limit?: number
  cursor?: string
  values?: boolean
  cbor?: boolean
}

/** The output of one listing. A key stands for an entry whose value is not wanted. */
export class Listing {
  readonly showsValues: boolean
  readonly #run: Invocation
  readonly #isCbor: boolean
  readonly #field: string

  constructor(run: Invocation, { limit, cursor, values = false, cbor = false }: ListOptions) {
    if (limit === undefined && cursor !== undefined) {
      throw new InvalidArgumentError('--cursor needs --limit. Give it as you did for the page before.')
    }
    this.showsValues = values || cbor
    this.#run = run
    this.#isCbor = cbor
    this.#field = this.showsValues ? 'entries' : 'keys'
  }

  /** Says whether it had any key. */
  async printPage({ entries, cursor }: Page): Promise<boolean> {
    const run = this.#run
    if (run.json) await run.result({ [this.#field]: entries.map(this.#item), cursor }, [])
    else await run.write(entries.map(this.#line).join(''))
    if (cursor !== undefined && !run.json) run.warn(`Next page: --cursor ${cursor}`)
    return entries.length > 0
  }

  /** The same. */
  async printAll(all: AsyncIterable<Entry | string>): Promise<boolean> {
    const run = this.#run
    const start = `{"${this.#field}":[`
    let hasAny = false
    const sizeOf = (each: Entry | string): number => (typeof each === 'string' ? each : each.value).length
    for await (const batch of inBatches(all, sizeOf)) {
      await run.write(
        run.json
          ? (hasAny ? ',' : start) + batch.map(this.#item).map(toJson).join(',')
          : batch.map(this.#line).join(''),
      )
      hasAny = true
    }
    if (run.json) await run.write(`${hasAny ? '' : start}]}\n`)
    return hasAny
  }

  readonly #item = (entry: Entry | string): unknown => {
    if (typeof entry === 'string') return entry
    const { key, value } = entry
    return this.showsValues
      ? { key, value: Buffer.from(value).toString('base64'), shown: showValue(value, this.#isCbor) }
      : key
  }

  readonly #line = (entry: Entry | string): string => {
    if (typeof entry === 'string') return `${showKey(entry)}\n`
    return `${showKey(entry.key)}${this.showsValues ? `\t${harmless(showValue(entry.value, this.#isCbor))}` : ''}\n`
  }
}
