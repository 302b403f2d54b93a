import prettyBytes from 'pretty-bytes'

/** How much was, or is to be, moved. */
export interface Totals {
  entries: number
  bytes: number
}

/** Such as `1 key` or `1200 keys`. */
export function count(amount: number, noun: string): string {
  return `${amount} ${noun}${amount === 1 ? '' : 's'}`
}

/** Such as `3 files (1.2 MB)`. */
export function showTotals({ entries, bytes }: Totals, noun = 'key'): string {
  return `${count(entries, noun)} (${prettyBytes(bytes)})`
}
