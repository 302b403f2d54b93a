import type { Awaitable, Datastore } from '#core'

/** The kinds of plain value that a field can hold. */
export interface FieldKinds {
  string: string
  number: number
  boolean: boolean
}

/**
 * One store's object in cairnstore.json. A field that is missing or of the wrong kind is an `InvalidArgumentError` that
 * names it, and so is a field that the type never asks for.
 */
export interface StoreSpec {
  required<Kind extends keyof FieldKinds>(field: string, kind: Kind): FieldKinds[Kind]
  optional<Kind extends keyof FieldKinds>(field: string, kind: Kind): FieldKinds[Kind] | undefined
  /** The file or folder that this store keeps its data in, resolved against the spec's folder. Default field: `path`. */
  path(field?: string): string
  /** The value of the environment variable that the field names, or that `fallback` does if the field is left out. */
  secret(field: string, fallback?: string): string
  /** The store that the field describes. Default field: `child`. */
  child(field?: string): Promise<Datastore>
  /** The stores that the field lists. Default field: `children`. */
  children(field?: string): Promise<Datastore[]>
}

/** Makes a store from its object in cairnstore.json. It must not open it. */
export type StoreType = (spec: StoreSpec) => Awaitable<Datastore>

export type Types = Readonly<Record<string, StoreType>> | undefined
