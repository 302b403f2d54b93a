import { checkBound, checkCount, checkObject, checkType, invalid } from '../../contract/arguments.js'
import type { CallOptions, Entry, Query, Results } from '../../contract/datastore.js'
import { compareKeys, normalizePrefix } from '../../contract/keys.js'
import { checkSelection } from '../../contract/stray-names.js'
import { decodeCursor, encodeCursor } from './cursor.js'

/** Which page to read. All but `limit` and `cursor` stay the same from page to page. */
export interface PageQuery<T = Uint8Array> extends CallOptions {
  /** `/a` selects `/a/x`; never `/a` or `/ab`. */
  prefix?: string | undefined
  gt?: string | undefined
  gte?: string | undefined
  lt?: string | undefined
  lte?: string | undefined
  /** How many entries come before the first page. */
  offset?: number | undefined
  /** The most entries on the page: 1 or more. */
  limit: number
  reverse?: boolean | undefined
  filter?: ((entry: Entry<T>) => boolean) | undefined
  /** The cursor of the page before. Leave it out for the first page. */
  cursor?: string | undefined
}

/** One page of entries. */
export interface Page<T = Uint8Array> {
  entries: Entry<T>[]
  /** Gives the next page. The last page has none. */
  cursor: string | undefined
}

const PAGE_FIELDS = ['prefix', 'gt', 'gte', 'lt', 'lte', 'offset', 'limit', 'reverse', 'filter', 'cursor']

/**
 * Reads one page, in key order. Its cursor is a URL-safe string that names a key, never a position, so it survives
 * deletes, `gc` and reopening. One that is malformed, or comes from another prefix or direction, is `CursorError`.
 */
export async function paginate<T = Uint8Array>(
  store: { query(query?: Query<T>, options?: CallOptions): Results<Entry<T>> },
  query: PageQuery<T>,
): Promise<Page<T>> {
  if (typeof (store as Partial<typeof store> | undefined)?.query !== 'function') {
    throw invalid('The store', 'a Datastore', store)
  }
  checkObject('query', query)
  checkSelection('paginate', query, PAGE_FIELDS)
  const { prefix = '/', gt, gte, lt, lte, offset, limit, reverse = false, filter, cursor, ...options } = query
  checkType('prefix', prefix, 'string')
  checkBound('gt', gt)
  checkBound('lt', lt)
  checkCount('offset', offset)
  checkType('reverse', reverse, 'boolean')
  if (!Number.isSafeInteger(limit) || limit < 1) throw invalid('limit', 'a whole number, 1 or more', limit)
  const listing = { prefix: normalizePrefix(prefix), reverse }
  // A cursor can only narrow this call's bounds, even if it was made by a query with other bounds.
  const rest = { gt, gte, lt, lte, offset }
  if (cursor !== undefined) {
    const key = decodeCursor(listing, cursor)
    if (reverse) rest.lt = lt !== undefined && compareKeys(lt, key) < 0 ? lt : key
    else rest.gt = gt !== undefined && compareKeys(gt, key) > 0 ? gt : key
    rest.offset = undefined
  }

  // One entry more tells whether this page is the last.
  const entries = await store.query({ ...rest, prefix, reverse, filter, limit: limit + 1 }, options).toArray()
  const last = entries.splice(limit).length > 0 ? entries.at(-1) : undefined
  return { entries, cursor: last && encodeCursor(listing, last.key) }
}
