import { type Datastore, type Entry, type Range, type ReadOptions, expiresAt } from '#core'
import { RECORDS_PREFIX, allFinished, keyAtTop, listenForDeadlines, routesOf } from '#kit'

/** An entry, and when it expires, in ms since 1970, if it does. */
export interface TimedEntry extends Entry {
  deadline?: number | undefined
}

/**
 * A scan that gives each key's deadline. The stores that expire keys tell those as they are read. Once a deadline cannot
 * be matched to a key, as through a wrapper that respells keys and declares no link, it asks for each key's instead.
 *
 * @param stack - What `store` is a snapshot of, if it is one.
 */
export async function* scanWithDeadlines(
  store: Datastore,
  range: Range,
  options: ReadOptions,
  stack = store,
): AsyncGenerator<TimedEntry[]> {
  const routes = routesOf(stack)
  const told = new Map<string, number>()
  let asksEach = false
  const listening = listenForDeadlines(options, (deadline, source) => {
    const own = routes.filter((route) => route.store === source?.store)
    asksEach ||= own.length === 0
    if (asksEach || !source) return
    for (const route of own) {
      const key = keyAtTop(route, source.key)
      if (key !== undefined) told.set(key, Math.min(deadline, told.get(key) ?? Infinity))
    }
  })
  const ask = async ({ key, value }: Entry): Promise<TimedEntry> => {
    // A key that has gone since it was listed may have expired, and must not become permanent.
    const deadline = (await expiresAt(store, key, options)) ?? 0
    return { key, value, deadline: deadline === Infinity ? undefined : deadline }
  }

  for await (const chunk of store.scan(range, listening)) {
    const timed = chunk.map(({ key, value }) => {
      const deadline = told.get(key)
      told.delete(key)
      return { key, value, deadline }
    })
    // A wrapper's records are read and not listed.
    asksEach ||= [...told.keys()].some((key) => !key.includes(`${RECORDS_PREFIX}/`))
    told.clear()
    yield asksEach ? await allFinished(chunk.map(ask)) : timed
  }
}
