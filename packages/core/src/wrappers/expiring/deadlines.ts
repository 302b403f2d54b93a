import type { Datastore, ReadOptions } from '../../datastore/datastore.js'
import { memberOf } from '../../stack/member.js'
import { keyAtTop, walk } from '../../stack/walk.js'

const LISTENER = Symbol('cairnstore.onDeadline')

/** An option of a write: the time from which its `ttlMs` counts, so that several stores give a key one deadline. */
export const writtenAt = Symbol('cairnstore.writtenAt')

/** The wrapper that a deadline comes from, and the key as it spells it. A cache no longer knows. */
interface Source {
  store: Datastore
  key: string
}

type Listener = (deadline: number, source?: Source) => void

function listenerOf(options: ReadOptions | undefined): Listener | undefined {
  return (options as { [LISTENER]?: Listener } | undefined)?.[LISTENER]
}

/** Tells whoever asked, above, when a value that is being read expires. */
export function tellDeadline(options: ReadOptions | undefined, deadline: number, source?: Source): void {
  listenerOf(options)?.(deadline, source)
}

/** Options for a read that call `listener`, before the values arrive, for each one that expires. */
export function listenForDeadlines(options: ReadOptions | undefined, listener: Listener): ReadOptions {
  const outer = listenerOf(options)
  const both: Listener = (deadline, source) => {
    listener(deadline, source)
    outer?.(deadline, source)
  }
  return { ...options, [LISTENER]: both } as ReadOptions
}

/** The same for scans of `stack` or of a snapshot of it, with keys spelled as it spells them. Times are `Date.now()`'s. */
export function withDeadlines(
  stack: Datastore,
  options: ReadOptions,
  listener: (key: string, deadline: number) => void,
): ReadOptions {
  const routes = new Map(walk(memberOf(stack)).map((place) => [place.member.store, place.routes]))
  return listenForDeadlines(options, (deadline, source) => {
    if (!source) return
    for (const route of routes.get(source.store) ?? []) {
      const spelled = keyAtTop(route, source.key)
      if (spelled !== undefined) listener(spelled, deadline)
    }
  })
}
