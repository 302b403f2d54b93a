import prettyBytes from 'pretty-bytes'
import { type Entry, compareKeys } from '#core'
import { isUnder, normalizePrefix } from '#kit'
import type { Invocation } from '../invocation.js'
import { pointToParts } from '../key-parts.js'
import { count, showTotals } from '../terminal/amounts.js'
import { showKey } from '../terminal/harmless.js'

/** All that lies beneath a prefix, or one key. */
type Row = { keys: number; bytes: number } & ({ prefix: string; key?: never } | { key: string; prefix?: never })

const BAR_WIDTH = 20

/** `cairnstore du` */
export async function du(
  run: Invocation,
  { prefix = '/', depth, limit }: { prefix?: string; depth: number; limit: number },
  directory: string,
): Promise<void> {
  const tally = new Tally(normalizePrefix(prefix), depth, limit)
  const { total } = tally
  await run.reading(directory, async ({ store }) => {
    const detail = (): string => showTotals({ entries: total.keys, bytes: total.bytes })
    for await (const entry of store.query({ prefix }, { signal: run.signal, withBlobs: true })) {
      tally.add(entry)
      if (total.keys % 100 === 0) run.progress.show({ label: 'du', done: total.keys, detail })
    }
    if (total.keys === 0) await pointToParts(run, store, prefix, 'prefix')
  })
  const { largest, unlisted } = tally.finish()
  const lines = draw([total, ...largest])
  if (unlisted > 0) lines.push(`${count(unlisted, 'smaller row')} left out. --limit shows more.`)
  await run.result({ ...total, prefix: total.prefix || '/', largest, unlisted }, lines)
}

/** Sums entries that come in key order. It holds only the largest rows, and those that the last key lies beneath. */
class Tally {
  readonly total: Row & { prefix: string }
  readonly #depth: number
  readonly #limit: number
  readonly #open: (Row & { prefix: string })[] = []
  #rows: Row[] = []
  #count = 0

  constructor(prefix: string, depth: number, limit: number) {
    this.total = { prefix, keys: 0, bytes: 0 }
    this.#depth = depth
    this.#limit = limit
  }

  add({ key, value }: Entry): void {
    const open = this.#open
    const left = open.findIndex(({ prefix }) => !isUnder(key, prefix))
    if (left >= 0) for (const row of open.splice(left)) this.#keep(row)
    while (open.length < this.#depth) {
      const end = key.indexOf('/', (open.at(-1) ?? this.total).prefix.length + 1)
      if (end < 0) break
      open.push({ prefix: key.slice(0, end), keys: 0, bytes: 0 })
    }
    if (open.length < this.#depth) this.#keep({ key, keys: 1, bytes: value.length })
    for (const row of [this.total, ...open]) {
      row.keys++
      row.bytes += value.length
    }
  }

  finish(): { largest: Row[]; unlisted: number } {
    for (const row of this.#open.splice(0)) this.#keep(row)
    this.#trim()
    return { largest: this.#rows, unlisted: this.#count - this.#rows.length }
  }

  #keep(row: Row): void {
    this.#count++
    if (this.#rows.push(row) > 2 * this.#limit) this.#trim()
  }

  #trim(): void {
    this.#rows = this.#rows.sort((a, b) => b.bytes - a.bytes || compareKeys(nameOf(a), nameOf(b))).slice(0, this.#limit)
  }
}

/** No key ends in a slash, so that tells a prefix from one. */
function nameOf(row: Row): string {
  return row.key ?? `${row.prefix}/`
}

/** The first row is the whole. */
function draw(rows: readonly Row[]): string[] {
  const whole = Math.max(1, rows[0]?.bytes ?? 0)
  const column = (cell: (row: Row) => string): ((row: Row) => string) => {
    const width = rows.reduce((most, row) => Math.max(most, cell(row).length), 0)
    return (row) => cell(row).padStart(width)
  }
  const size = column(({ bytes }) => prettyBytes(bytes))
  const keys = column((row) => count(row.keys, 'key').replace(/key$/, 'key '))
  return rows.map((row) => {
    const bar = '█'.repeat(Math.round((BAR_WIDTH * row.bytes) / whole)).padEnd(BAR_WIDTH, '·')
    return `${size(row)}  ${keys(row)}  ${bar}  ${showKey(nameOf(row))}`
  })
}
