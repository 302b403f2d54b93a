import {
  type CallOptions,
  type Datastore,
  type FullTransaction,
  type KeyPart,
  type ReadOptions,
  type TypedDatastore,
} from '#core'
import { isUnder } from '#kit'
import { Fields, Misfit } from '../fields.js'
import { Question } from '../lookups/question.js'
import { equalsOf } from '../lookups/ranges.js'
import { Source } from '../lookups/source.js'
import { Tally } from './tally.js'

/** Which records to count. */
export interface TotalQuery extends CallOptions {
  /** The values of none, some or all of the index's first fields. */
  equals?: readonly KeyPart[] | undefined
}

/** What `total` gives. */
export interface Total {
  count: number
  /** By the fields in the index's `totals`. A sum is a bigint if a bigint went into it and it is whole. A sum of nothing is 0. */
  sums: Record<string, number | bigint>
}

/**
 * Counts the records that `lookup` would find, and sums their fields, without reading them. The index needs `totals`.
 * The answer is that of one instant. In a transaction, it takes in the transaction's own writes.
 */
export async function total<T>(
  store: Datastore | TypedDatastore<T> | FullTransaction<T>,
  index: string,
  query: TotalQuery = {},
  options: ReadOptions = {},
): Promise<Total> {
  const { terms } = new Question(index, query, 'total')
  const source = new Source(store, query, options)
  const writes = source.inside?.writes() ?? []
  const run = await source.read({ name: index, terms, limit: 0, isTotal: true }, writes)
  const { definition, covered = [] } = run
  let tally = Tally.parse(run.tally ?? []) ?? Tally.NONE

  const group = equalsOf(index, definition, terms)
  const addIfFound = (value: Uint8Array | undefined, sign: 1n | -1n): void => {
    const fields = value && Fields.of(value)
    const paths = fields?.pathsIn(definition) ?? []
    if (paths instanceof Misfit || !paths.some((path) => path === group || isUnder(path, group))) return
    tally = tally.plus((fields as Fields).tallyIn(definition), sign)
  }
  const own = covered.flatMap((at) => writes[at] ?? [])
  for (const value of (own[0] && (await source.inside?.stored(own.map(({ key }) => key)))) ?? []) addIfFound(value, -1n)
  for (const write of own) addIfFound(write.type === 'put' ? write.value : undefined, 1n)

  const sums = (definition.totals ?? []).map((path, at) => [path, tally.sum(at)] as const)
  return { count: tally.count, sums: Object.fromEntries(sums) }
}
