import { isUrl } from '#config/internal'
import type { Datastore } from '#core'
import { quote } from '#kit'
import { type ChangeSource, remoteJournal } from '#replica'
import { verified } from '#replica/internal'
import { bearerToken } from './bearer-token.js'
import { asGuest, sharing } from './joined.js'
import type { Invocation } from './invocation.js'

/** The option that picks a journal which is not all of the stack. */
export interface JournalChoice {
  journal?: string | undefined
}

/** The options of a verb that reads a change stream. */
export interface SourceOptions extends JournalChoice {
  tokenFile?: string
}

/** Gives `use` the journal in a directory, or the one that is served at a URL. */
export async function withChangeSource<T>(
  run: Invocation,
  where: string,
  { journal, tokenFile }: SourceOptions,
  use: (source: ChangeSource, leftOut: readonly string[]) => Promise<T>,
): Promise<T> {
  if (!isUrl(where)) return withJournalIn(run, where, { journal }, use)
  const onRetry = ({ message }: Error, delayMs: number): void => {
    // The first tries come quickly, and mostly succeed.
    if (delayMs >= 1000) run.warn(`${message} Trying again in ${Math.round(delayMs / 1000)} s.`)
  }
  return use(remoteJournal(where, { token: await bearerToken(tokenFile), onRetry }), [])
}

/** The same, for a directory alone. */
export function withJournalIn<T>(
  run: Invocation,
  directory: string,
  { journal }: JournalChoice,
  use: (source: ChangeSource, leftOut: readonly string[]) => Promise<T>,
): Promise<T> {
  return run.reading(directory, async ({ store }) => {
    const { source, leftOut } = await changeSourceIn(store, directory, journal)
    tellLeftOut(run, leftOut)
    return use(source, leftOut)
  })
}

/** Names the mount points whose keys the chosen journal does not record. */
export function tellLeftOut(run: Invocation, leftOut: readonly string[]): void {
  if (leftOut.length === 0) return
  run.warn(`Left out the keys that are mounted at ${leftOut.map(quote).join(', ')}: this journal does not record them.`)
}

async function changeSourceIn(
  store: Datastore,
  directory: string,
  journal: string | undefined,
): Promise<{ source: ChangeSource; leftOut: string[] }> {
  const guest = asGuest(store)
  const { ask, findJournal } = await sharing()
  if (!guest) {
    const found = findJournal(store, directory, journal)
    return { source: verified(found.journal), leftOut: found.leftOut }
  }
  const leftOut = await ask<string[]>(guest, 'findJournal', [directory, journal], {})
  return { source: verified({ changes: (options) => guest.changes({ ...options, journal }) }, guest), leftOut }
}
