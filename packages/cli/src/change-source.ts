import { isUrl } from '#config/internal'
import { type ChangeSource, remoteJournal } from '#replica'
import { bearerToken } from './bearer-token.js'
import { changeSourceIn } from './joined.js'
import type { Invocation } from './invocation.js'

/** The option that picks one of several journals. */
export interface JournalChoice {
  journal?: string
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
  use: (source: ChangeSource) => Promise<T>,
): Promise<T> {
  if (!isUrl(where)) return run.reading(where, async ({ store }) => use(await changeSourceIn(store, where, journal)))
  const onRetry = ({ message }: Error, delayMs: number): void => {
    // The first tries come quickly, and mostly succeed.
    if (delayMs >= 1000) run.warn(`${message} Trying again in ${Math.round(delayMs / 1000)} s.`)
  }
  return use(remoteJournal(where, { token: await bearerToken(tokenFile), onRetry }))
}
