// Watchers of random lookups and totals, which must come to what the model says.

import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { isDeepStrictEqual } from 'node:util'
import { watch } from 'cairnstore'
import { lookup, total } from 'cairnstore/indexes'
import { filter, queryOf, totalOf } from './model.js'

export const withoutDeadlines = (entries) => entries.map(({ key, value }) => ({ key, value }))

/** Gives the function that waits until each has given what these records make true. */
export function startWatchers(store, definitions, random, signal) {
  const watchers = Object.entries(definitions).flatMap(([name, definition]) => {
    const query = queryOf(random, definition)
    const equals = definition.hashed ? [] : query.equals.slice(0, 1)
    const ofLookup = {
      fn: async (tx) => withoutDeadlines(await lookup(tx, name, query).toArray()),
      truth: (records) => filter(records, definition, query).slice(0, query.limit),
    }
    const ofTotal = {
      fn: (tx) => total(tx, name, { equals }),
      truth: (records) => totalOf(records, definition, equals),
    }
    return definition.totals ? [ofLookup, ofTotal] : [ofLookup]
  })
  const follow = async (watcher) => {
    for await (const result of watch(store, watcher.fn, { signal })) watcher.latest = result
  }
  for (const watcher of watchers) follow(watcher).catch((error) => (watcher.latest = error))

  return async (records) => {
    for (const watcher of watchers) {
      const truth = watcher.truth(records)
      for (let tries = 0; tries < 10_000 && !isDeepStrictEqual(watcher.latest, truth); tries++) {
        if (watcher.latest instanceof Error) throw watcher.latest
        await sleep(2)
      }
      assert.deepEqual(watcher.latest, truth)
    }
  }
}
