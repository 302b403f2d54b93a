import type { JournalDatastore } from '#journal'
import { invalid } from '#kit'

/** A journal, a remote one, or anything else with their `changes`. */
export type ChangeSource = Pick<JournalDatastore, 'changes'>

export function checkSource(name: string, source: ChangeSource): void {
  if (typeof (source as Partial<ChangeSource> | null | undefined)?.changes !== 'function') {
    throw invalid(name, 'a journal, or something else with a changes method', source)
  }
}
