import type { IndexDefinition } from '../definitions.js'

/** Asks for some entries of an index. It holds all that is needed, so nothing stays open between two requests. */
export interface IndexRequest {
  name: string
  /** Bounds on the fields' values, as `key` spells them. */
  gte: string
  lt: string
  reverse: boolean
  /** A position that an earlier run gave. */
  after: [string, string] | undefined
  /** About how many. */
  limit: number
}

/** Some entries of an index, in order. Their records may have changed since. */
export interface IndexRun {
  definition: IndexDefinition
  /** `path` is the fields' values, as `key` spells them. */
  matches: { key: string; path: string; position: [string, string] }[]
  /** Where to go on, unless this is the end. */
  next: [string, string] | undefined
}

export type Position = NonNullable<IndexRequest['after']>
