import type { HiddenRead, KeyPart } from '#core'
import type { IndexDefinition } from '../definitions.js'

/** Asks for some entries of an index, or for a total. It holds all that is needed, so nothing stays open between two requests. */
export interface IndexRequest {
  name: string
  /** As the app gave them. */
  terms: {
    equals: readonly KeyPart[]
    gt?: KeyPart | undefined
    gte?: KeyPart | undefined
    lt?: KeyPart | undefined
    lte?: KeyPart | undefined
    reverse: boolean
  }
  isTotal?: boolean | undefined
  /** A position that an earlier run gave. */
  after?: [string, string] | undefined
  /** Set when a run is repeated to check it: where it ended the first time. It reads no further. */
  until?: [string, string] | undefined
  /** Roughly how many entries to read. */
  limit: number
  /** Only from a transaction: what it has written so far. A delete has no value, and a key that lands elsewhere is empty. */
  writes?: readonly { key: string; value?: Uint8Array | undefined }[] | undefined
}

/** Some entries of an index, in order. Their records may have changed since. */
export interface IndexRun {
  definition: IndexDefinition
  /** The prefix beneath which all its records lie, if the store that was asked shows them all. */
  stem: string | undefined
  /** `path` is the fields' values, as `key` spells them. */
  matches: { key: string; path: string; position: [string, string] }[]
  /** Where to go on, unless this is the end. */
  next: [string, string] | undefined
  /** Of a total: its exact figures, without the transaction's writes. */
  tally?: string[]
  /** Of a total: the positions in `writes` of the keys that the index covers. */
  covered?: number[]
  /** For a transaction: the reads behind the answer, which the commit must check. */
  read?: HiddenRead
  /** Whether all those reads were made at one instant. */
  isOneLook?: boolean
}

export type Position = NonNullable<IndexRequest['after']>
export type Terms = IndexRequest['terms']
