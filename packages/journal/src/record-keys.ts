import { RECORDS_PREFIX, isUnder } from '#kit'

/** All of a journal's own keys lie beneath it. */
export const JOURNAL_PREFIX = `${RECORDS_PREFIX}/journal`

export const HEAD_KEY = `${JOURNAL_PREFIX}/head`
/** A backup's head record waits here until the restore finishes. */
export const RESTORED_HEAD_KEY = `${JOURNAL_PREFIX}/restored-head`
/** Where a salvage puts the head record that it replaces. */
export const DAMAGED_HEAD_KEY = `${JOURNAL_PREFIX}/damaged-head`
/** One record for each position. */
export const LOG_PREFIX = `${JOURNAL_PREFIX}/log`
/** What does not fit in a record. */
export const EXTRA_PREFIX = `${JOURNAL_PREFIX}/extra`
/** One mark for each commit that was not undone, by watermark. */
export const MARK_PREFIX = `${JOURNAL_PREFIX}/mark`

/** Enough for every safe integer, so that keys sort as their numbers do. */
const DIGITS = 16

export function numberedKey(prefix: string, number: number): string {
  return `${prefix}/${String(number).padStart(DIGITS, '0')}`
}

export function numberOf(prefix: string, key: string): number {
  return Number(key.slice(prefix.length + 1))
}

export function extraKey(position: number, kind: 'part' | 'value', index: number): string {
  return `${numberedKey(EXTRA_PREFIX, position)}/${kind}-${index}`
}

export function isOwnKey(key: string): boolean {
  return isUnder(key, JOURNAL_PREFIX)
}

/** Other wrappers' records describe this one copy of the data, so they are neither undone nor streamed. */
export function isDataKey(key: string): boolean {
  return !isUnder(key, RECORDS_PREFIX)
}
