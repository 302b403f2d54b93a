import { type Datastore, InvalidArgumentError, type ReadOptions } from '#core'
import {
  type Route,
  asRead,
  covers,
  declarationsOf,
  keyAtBottom,
  keyAtTop,
  lifecycleOf,
  quote,
  sourceOfSnapshot,
  stackOf,
} from '#kit'
import type { IndexingDatastore } from '../indexing-datastore.js'
import type { IndexRequest, IndexRun } from './run.js'

type Answer = IndexRun | string[]

/**
 * One step of a lookup: finds the index in a stack and reads some entries, with keys as the top of the stack sees them.
 * If there is no such index, it gives the names of those that exist. A store that declares `remote` is asked through
 * its own method `readIndex(request, options)`, which calls this at the other end. Apps call `lookup`.
 */
export async function readIndex(store: Datastore, request: IndexRequest, options: ReadOptions = {}): Promise<Answer> {
  const routes = stackOf(store).layers.flatMap(({ route, remote }) => (route.span && !remote ? [route] : []))
  const names: string[] = []
  let found: { run: IndexRun; route: Route } | undefined
  for (const route of routes.filter((each) => routes.find((other) => other.store === each.store) === each)) {
    const asking = ask(route, spelledFor(route.store, routes, request), options)
    if (!asking) continue
    const answer = await asking
    if (Array.isArray(answer)) names.push(...answer)
    else if (!found) found = { run: answer, route }
    else {
      throw new InvalidArgumentError(
        `There is an index ${quote(request.name)} at ${found.route.path} and one at ${route.path}. ` +
          'Give them different names, or look up in a namespace of one.',
      )
    }
  }
  if (!found) return names
  const { run, route } = found
  const ways = routes.filter((each) => each.store === route.store)
  const matches: IndexRun['matches'] = []
  for (const { key: own, path, position } of run.matches) {
    let key: string | undefined
    for (const way of ways) key ??= keyAtTop(way, own)
    if (key !== undefined) matches.push({ key, path, position })
  }
  const { stem } = run
  const whole = ways.find(({ span }) => stem !== undefined && span?.exact && covers(span.inner, stem))?.span
  return { ...run, matches, stem: whole && whole.outer + stem?.slice(whole.inner.length) }
}

/** The request with the keys of a transaction's writes as that store spells them. */
function spelledFor(store: Datastore, routes: readonly Route[], request: IndexRequest): IndexRequest {
  const { role, remote } = declarationsOf(store)
  if (!request.writes?.length || (role !== 'indexes' && !remote)) return request
  const ways = routes.filter((each) => each.store === store)
  const writes = request.writes.map(({ key: top, value }) => {
    let key: string | undefined
    for (const way of top ? ways : []) key ??= keyAtBottom(way, top)
    return key === undefined ? { key: '' } : { key, value }
  })
  return { ...request, writes }
}

/** `undefined` for a store that has no indexes. */
function ask({ store, steps }: Route, request: IndexRequest, options: ReadOptions): Promise<Answer> | undefined {
  const taken = sourceOfSnapshot(store)
  const own = store as Partial<Pick<IndexingDatastore, 'readIndex'>>
  const { role, remote } = declarationsOf(store)
  let read: () => Promise<Answer>
  if (taken) read = () => readIndex(taken.stack, request, taken.at(options))
  else if (role === 'indexes' || (remote && own.readIndex)) {
    read = () => (own as Required<typeof own>).readIndex(request, options)
  } else return undefined
  // Run it as a read of each wrapper above, so that it opens them, and waits for a rollback in progress.
  const above = steps.map(({ parent }) => parent).filter(lifecycleOf)
  const passing = above.reduceRight((next, parent) => () => asRead(parent, [], options, next), read)
  const journal = request.isTotal && above.find((parent) => declarationsOf(parent).role === 'journal')
  return journal ? betweenReads(journal, options, passing) : passing()
}

/**
 * A total reads no record through the journal, so it would miss a rollback that was interrupted or is running in
 * another process. An empty read before and after lets the journal notice.
 */
async function betweenReads(journal: Datastore, options: ReadOptions, read: () => Promise<Answer>): Promise<Answer> {
  await journal.getMany([], options)
  const answer = await read()
  await journal.getMany([], options)
  return answer
}
