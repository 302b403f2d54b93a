import {
  type Datastore,
  type Entry,
  type FullTransaction,
  type Page,
  type ReadOptions,
  type Results,
  type TypedDatastore,
  compareKeys,
} from '#core'
import { breathe, contains, invalid, keysOf } from '#kit'
import type { IndexDefinition } from '../definitions.js'
import { Fields, Misfit } from '../fields.js'
import { Stride } from '../stride.js'
import { type Lookup, type PageLookup, Question } from './question.js'
import { type Span, spansOf } from './ranges.js'
import type { Position } from './run.js'
import { Source } from './source.js'

/** The records that one run of entries led to. */
interface Found<T> {
  definition: IndexDefinition
  records: { entry: Entry<T>; position: Position }[]
}

const KEYS_PER_RUN = 512

/**
 * The records that an index finds, each once, as the top of the stack shows them. The index may lie anywhere in the stack.
 * A record that nobody writes meanwhile appears if it matches, and one that does not match never appears.
 *
 * In a transaction it sees the writes made before its first record, and is serializable as a query is.
 */
export function lookup<T = Uint8Array>(
  store: Datastore | TypedDatastore<T> | FullTransaction<T>,
  index: string,
  query: Lookup = {},
  options: ReadOptions = {},
): Results<Entry<T>> {
  async function* chunks(): AsyncGenerator<Entry<T>[], void> {
    const question = new Question(index, query, 'lookup')
    for await (const { records } of find(
      new Source(store, query, options),
      question,
      undefined,
      query.limit ?? Infinity,
    )) {
      yield records.map(({ entry }) => entry)
    }
  }
  return {
    async *[Symbol.asyncIterator]() {
      for await (const chunk of chunks()) {
        for (const entry of chunk) {
          ;(query.signal ?? options.signal)?.throwIfAborted()
          yield entry
        }
      }
    },
    async toArray() {
      const all: Entry<T>[] = []
      for await (const chunk of chunks()) all.push(...chunk)
      return all
    },
  }
}

/**
 * One page of a lookup. Its cursor is a URL-safe string that names an entry, so it survives writes, `gc` and reopening.
 * One that is malformed, or comes from another query or definition, is `CursorError`.
 */
export async function lookupPage<T = Uint8Array>(
  store: Datastore | TypedDatastore<T> | FullTransaction<T>,
  index: string,
  query: PageLookup,
  options: ReadOptions = {},
): Promise<Page<T>> {
  const question = new Question(index, query, 'page')
  const { limit, cursor } = query
  if (!Number.isSafeInteger(limit) || limit < 1) throw invalid('limit', 'a whole number, 1 or more', limit)
  const from = cursor === undefined ? undefined : question.read(cursor)
  const page: Page<T> = { entries: [], cursor: undefined }
  let last: Position | undefined
  // One record more tells whether this page is the last.
  for await (const { definition, records } of find(
    new Source(store, query, options),
    question,
    from?.after,
    limit + 1,
  )) {
    from?.check(definition)
    for (const { entry, position } of records) {
      if (last && page.entries.length === limit) page.cursor = question.cursorAt(last, definition)
      else page.entries.push(entry)
      last = position
    }
  }
  return page
}

async function* find<T>(
  source: Source<T>,
  { name, terms }: Question,
  from: Position | undefined,
  limit: number,
): AsyncGenerator<Found<T>, void> {
  const stride = new Stride(KEYS_PER_RUN)
  // Take the transaction's writes once, so that a loop which rewrites the records it finds does not meet them again.
  const writes = source.inside?.writes() ?? []
  // Each run asks for the records still wanted, plus as many as were wasted so far, as on other tenants' entries.
  for (let after = from, wanted = limit, wasted = 0; ;) {
    const size = Math.max(1, Math.min(wanted + wasted, stride.keys()))
    const run = await source.read({ name, terms, after, limit: size }, writes)
    const { definition, matches } = run
    const spans = spansOf(name, definition, terms)

    const stored = await source.entries(keysOf(matches), writes)
    const records: Found<T>['records'] = []
    for (const [at, { path, position }] of matches.entries()) {
      const entry = stored[at]
      if (records.length === wanted || !entry) continue
      if (isFirstEntry(path, new Fields(entry.value).pathsIn(definition), spans, terms.reverse)) {
        records.push({ entry: source.decode(entry), position })
      }
    }
    yield { definition, records }
    wanted -= records.length
    if (wanted === 0 || !(after = run.next)) return
    wasted += size - records.length
    stride.learn(
      size,
      stored.reduce((sum, entry) => sum + (entry?.value.length ?? 0), 0),
    )
    await breathe()
  }
}

/** Whether the record still has this entry, and no other that the lookup reaches earlier. So each record comes once. */
function isFirstEntry(path: string, paths: string[] | Misfit, spans: readonly Span[], reverse: boolean): boolean {
  if (paths instanceof Misfit || !paths.includes(path)) return false
  const direction = reverse ? -1 : 1
  return !paths.some((other) => direction * compareKeys(other, path) < 0 && spans.some((span) => contains(span, other)))
}
