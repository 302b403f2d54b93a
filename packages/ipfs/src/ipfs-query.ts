import type { Query } from '#core'
import { checkArray, checkBound, checkCount, checkObject } from '#kit'

/** interface-datastore's `Query` and `KeyQuery`. */
interface IpfsQuery<T> {
  prefix?: string
  filters?: ((item: T) => boolean)[]
  orders?: ((a: T, b: T) => number)[]
  offset?: number
  limit?: number
}

/** Answers an interface-datastore query: prefix, filters, orders, offset, limit. `list` answers one of ours. */
export async function* answer<Listed, T>(
  query: IpfsQuery<T>,
  list: (query: Query) => AsyncIterable<Listed>,
  convert: (listed: Listed) => T,
): AsyncGenerator<T, void> {
  checkObject('query', query)
  const prefix = query.prefix ?? ''
  const filters = query.filters ?? []
  const orders = query.orders ?? []
  let toSkip = query.offset ?? 0
  let wanted = query.limit ?? Infinity
  checkBound('prefix', prefix)
  checkArray('filters', filters)
  checkArray('orders', orders)
  checkCount('offset', toSkip)
  checkCount('limit', wanted)
  if (wanted === 0) return

  const limit = filters.length + orders.length === 0 ? toSkip + wanted : undefined
  const listing = list({ gte: prefix, lt: endOfPrefix(prefix), limit })
  const toSort: T[] = []
  for await (const listed of listing) {
    const item = convert(listed)
    if (!filters.every((filter) => filter(item))) continue
    if (orders.length > 0) toSort.push(item)
    else if (toSkip-- <= 0) {
      yield item
      if (--wanted === 0) return
    }
  }
  // One sort after another, as in datastore-core, so the last order counts most.
  for (const order of orders) toSort.sort(order)
  yield* toSort.slice(toSkip, toSkip + wanted)
}

const LAST_CODE_POINT = 0x10ffff

/** The least string after all that start with `prefix`, if there is one. */
function endOfPrefix(prefix: string): string | undefined {
  const points = Array.from(prefix, (character) => character.codePointAt(0) as number)
  const last = points.findLastIndex((point) => point < LAST_CODE_POINT)
  const point = points[last]
  if (point === undefined) return undefined
  // U+D800 to U+DFFF are surrogates, not characters.
  return String.fromCodePoint(...points.slice(0, last), point === 0xd7ff ? 0xe000 : point + 1)
}
