import { cbor } from '#cbor'
import { type KeyPart, LimitError, json, key as keyOf } from '#core'
import { kindOf, messageOf, quote } from '#kit'
import type { IndexDefinition } from './definitions.js'

/** Why a value can have no entries in an index. `reason` goes on from "The value does not fit:". */
export class Misfit {
  readonly reason: string
  readonly isOverLimit: boolean

  constructor(reason: string, isOverLimit = false) {
    this.reason = reason
    this.isOverLimit = isOverLimit
  }
}

/** Of one record in one index. */
const MAX_ENTRIES = 10_000
const CODECS = { json, cbor }

/** A record's value, which is decoded once for all the indexes that cover it. */
export class Fields {
  readonly #bytes: Uint8Array
  #codec: string | undefined
  #decoded: unknown

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes
  }

  /** Each different combination of the fields' values, spelled by `key`. */
  pathsIn({ codec, fields }: IndexDefinition): string[] | Misfit {
    if (codec !== this.#codec) {
      try {
        this.#decoded = CODECS[codec].decode(this.#bytes)
        this.#codec = codec
      } catch (error) {
        return new Misfit(`it cannot be read as ${codec} (${quote(messageOf(error))})`)
      }
    }
    let paths = ['']
    for (const field of fields) {
      const parts = partsOf(this.#decoded, field)
      if (parts instanceof Misfit) return parts
      if (paths.length * parts.length > MAX_ENTRIES) {
        return new Misfit(`its field ${quote(field)} takes it over the limit of ${MAX_ENTRIES} entries`, true)
      }
      const longer: string[] = []
      for (const path of paths) for (const part of parts) longer.push(path + part)
      paths = longer
    }
    return paths
  }
}

function partsOf(record: unknown, field: string): string[] | Misfit {
  let values = [record]
  // To split takes longer than all the rest.
  for (const name of field.includes('.') ? field.split('.') : [field]) {
    const found: unknown[] = []
    for (const value of values) {
      const member = memberOf(value, name)
      if (Array.isArray(member)) for (const element of member) found.push(element)
      else found.push(member)
    }
    values = found
  }
  const parts: string[] = []
  for (const value of values) {
    if (value === undefined || value === null) continue
    try {
      parts.push(keyOf(value as KeyPart))
    } catch (error) {
      return error instanceof LimitError
        ? new Misfit(`its field ${quote(field)} is too long for a key`, true)
        : new Misfit(`its field ${quote(field)} holds ${describe(value)}, which cannot be a part of a key`)
    }
  }
  return parts.length > 1 ? [...new Set(parts)] : parts
}

function memberOf(value: unknown, name: string): unknown {
  if (value instanceof Map) return value.get(name)
  return typeof value === 'object' && value && Object.hasOwn(value, name) ? Reflect.get(value, name) : undefined
}

function describe(value: unknown): string {
  if (typeof value === 'string') return 'a lone surrogate'
  return value instanceof Date ? 'an invalid Date' : kindOf(value)
}
