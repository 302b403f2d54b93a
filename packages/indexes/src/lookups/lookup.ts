import {
  type Datastore,
  type Entry,
  InvalidArgumentError,
  type Page,
  type ReadOptions,
  type Results,
  type TypedDatastore,
  compareKeys,
} from '#core'
import { breathe, checkOptions, checkStore, contains, decoderOf, getEntries, invalid, keysOf, quote } from '#kit'
import type { IndexDefinition } from '../definitions.js'
import { Fields, Misfit } from '../fields.js'
import { Stride } from '../stride.js'
import { type Lookup, type PageLookup, Question } from './question.js'
import { readIndex } from './read-index.js'
import type { IndexRun, Position } from './run.js'

type Store<T> = Datastore | TypedDatastore<T>
type Match = IndexRun['matches'][number]

/** The records that one run of entries led to. */
interface Found<T> {
  definition: IndexDefinition
  records: { entry: Entry<T>; position: Position }[]
}

const KEYS_PER_RUN = 512

/**
 * The records that an index finds, each once, as the top of the stack shows them. The index may lie anywhere in the stack.
 * A record that nobody writes meanwhile appears if it matches, and one that does not match never appears.
 */
export function lookup<T = Uint8Array>(
  store: Datastore | TypedDatastore<T>,
  index: string,
  query: Lookup = {},
  options: ReadOptions = {},
): Results<Entry<T>> {
  async function* chunks(): AsyncGenerator<Entry<T>[], void> {
    const question = new Question(index, query, false)
    for await (const { records } of find(store, question, undefined, query.limit ?? Infinity, merge(query, options))) {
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
  store: Datastore | TypedDatastore<T>,
  index: string,
  query: PageLookup,
  options: ReadOptions = {},
): Promise<Page<T>> {
  const question = new Question(index, query, true)
  const { limit, cursor } = query
  if (!Number.isSafeInteger(limit) || limit < 1) throw invalid('limit', 'a whole number, 1 or more', limit)
  const from = cursor === undefined ? undefined : question.read(cursor)
  const page: Page<T> = { entries: [], cursor: undefined }
  let last: Position | undefined
  // One record more tells whether this page is the last.
  for await (const { definition, records } of find(store, question, from?.after, limit + 1, merge(query, options))) {
    from?.check(definition)
    for (const { entry, position } of records) {
      if (last && page.entries.length === limit) page.cursor = question.cursorAt(last, definition)
      else page.entries.push(entry)
      last = position
    }
  }
  return page
}

function merge({ signal }: Lookup, options: ReadOptions): ReadOptions {
  checkOptions(options)
  const merged = signal === undefined ? options : { ...options, signal }
  checkOptions(merged)
  return merged
}

async function* find<T>(
  given: Store<T>,
  question: Question,
  from: Position | undefined,
  limit: number,
  options: ReadOptions,
): AsyncGenerator<Found<T>, void> {
  const decode = decoderOf(given)
  const store = decode ? (given as TypedDatastore<T>).store : (given as Datastore)
  checkStore('The store', store)
  const { request } = question
  const stride = new Stride(KEYS_PER_RUN)
  // What is missing is asked for. Entries that lead nowhere, such as other tenants', make the next run longer.
  for (let after = from, wanted = limit, wasted = 0; ;) {
    const size = Math.max(1, Math.min(wanted + wasted, stride.keys()))
    const run = await readIndex(store, { ...request, after, limit: size }, options)
    if (Array.isArray(run)) throw noSuchIndex(request.name, run)
    const { definition, matches } = run
    question.checkFits(definition)

    const stored = await getEntries(store, keysOf(matches), options)
    const records: Found<T>['records'] = []
    for (const [at, match] of matches.entries()) {
      const entry = stored[at]
      if (records.length === wanted || !entry || !isFirstEntry(match, entry.value, definition, question)) continue
      records.push({ entry: decode ? decode(entry) : (entry as Entry<T>), position: match.position })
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

/** Whether the record, as it is now, has this entry, and none that the lookup comes to earlier. */
function isFirstEntry({ path }: Match, bytes: Uint8Array, definition: IndexDefinition, { request }: Question): boolean {
  const paths = new Fields(bytes).pathsIn(definition)
  if (paths instanceof Misfit || !paths.includes(path)) return false
  const direction = request.reverse ? -1 : 1
  return !paths.some((other) => direction * compareKeys(other, path) < 0 && contains(request, other))
}

function noSuchIndex(name: string, names: readonly string[]): InvalidArgumentError {
  const others = names.length > 0 ? `Its indexes are ${names.map(quote).join(', ')}.` : 'It has none.'
  return new InvalidArgumentError(`The store has no index ${quote(name)}. ${others}`)
}
