import { cbor } from '#cbor'
import { type KeyPart, LimitError, json } from '#core'
import { kindOf, messageOf, quote } from '#kit'
import { type IndexDefinition, type IndexField, pathOf, stemOf } from './definitions.js'
import { LACKING, partOf } from './paths.js'
import { Tally } from './totals/tally.js'

/** Why a value can have no entries in an index. Its message goes on from "The value does not fit:". */
export class Misfit extends Error {
  readonly isOverLimit: boolean

  constructor(reason: string, isOverLimit = false) {
    super(reason)
    this.isOverLimit = isOverLimit
  }
}

/** One segment of the fields' dotted paths. Fields with a common start share it, and so read the same array element. */
interface Step {
  name: string
  /** The path up to here. */
  path: string
  /** The fields that end here, by their places in the index. */
  ends: Map<number, IndexField>
  next: Step[]
}

/** The parts of one entry, by the fields' places. A field that the record lacks has none. */
type Row = (string | undefined)[]

/** The most entries that one record may have in one index. */
const MAX_ENTRIES = 10_000
const MAX_SUMMED_BITS = 4096
const CODECS = { json, cbor }
const POSITION = /^(0|[1-9]\d*)$/

const stepsByFields = new WeakMap<readonly IndexField[], Step[]>()
const kept = new WeakMap<Uint8Array, Fields>()

/** A record's value, which is decoded once for all the indexes that cover it. */
export class Fields {
  readonly #bytes: Uint8Array
  #codec: string | undefined
  #decoded: unknown

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes
  }

  /** Cached by the bytes' identity, since every lookup in a transaction looks at the values that it has written. */
  static of(bytes: Uint8Array): Fields {
    const fields = kept.get(bytes) ?? new Fields(bytes)
    kept.set(bytes, fields)
    return fields
  }

  /** The path of each of its entries. In a hashed index, these are what is hashed. */
  pathsIn(definition: IndexDefinition): string[] | Misfit {
    const { codec, fields, hashed, totals } = definition
    try {
      const record = this.#decodedAs(codec)
      for (const path of totals ?? []) amountAt(record, path)
      const paths: string[] = []
      for (const row of walk([[]], record, stepsOf(fields))) {
        let path = ''
        for (let at = 0; at < fields.length; at++) path += row[at] ?? LACKING
        if (row[0] && !(hashed && path.includes(LACKING))) paths.push(path)
      }
      return paths
    } catch (error) {
      if (error instanceof Misfit) return error
      throw error
    }
  }

  /** What it adds to a total. Only for a definition in which it has entries. */
  tallyIn({ codec, totals = [] }: IndexDefinition): Tally {
    const record = this.#decodedAs(codec)
    return Tally.ofRecord(totals.map((path) => amountAt(record, path)))
  }

  #decodedAs(codec: IndexDefinition['codec']): unknown {
    if (codec === this.#codec) return this.#decoded
    try {
      this.#decoded = CODECS[codec].decode(this.#bytes)
    } catch (error) {
      throw new Misfit(`it cannot be read as ${codec} (${quote(messageOf(error))})`)
    }
    this.#codec = codec
    return this.#decoded
  }
}

/** Whether format 1 could give a record other entries than it has now. */
export function differsFromFormat1(definition: IndexDefinition): boolean {
  const { prefix, fields } = definition
  const hasPosition = (field: IndexField): boolean => pathOf(field).split('.').slice(1).some(isPosition)
  return fields.length > 1 || fields.some(hasPosition) || stemOf(definition) !== prefix
}

function stepsOf(fields: readonly IndexField[]): Step[] {
  const known = stepsByFields.get(fields)
  if (known) return known
  const top: Step = { name: '', path: '', ends: new Map(), next: [] }
  fields.forEach((field, at) => {
    let step = top
    for (const name of pathOf(field).split('.')) {
      let next = step.next.find((each) => each.name === name)
      if (!next)
        step.next.push((next = { name, path: step.path ? `${step.path}.${name}` : name, ends: new Map(), next: [] }))
      step = next
    }
    step.ends.set(at, field)
  })
  stepsByFields.set(fields, top.next)
  return top.next
}

/** Adds to each row what the steps find in the value. Different arrays give each combination of their elements. */
function walk(given: Row[], value: unknown, steps: readonly Step[]): Row[] {
  let rows = given
  for (const step of steps) {
    const member = memberOf(value, step.name)
    if (!Array.isArray(member)) {
      rows = enter(rows, member, step, step.next)
      continue
    }
    const positions = step.next.filter(({ name }) => isPosition(name))
    const ofEach = step.next.filter(({ name }) => !isPosition(name))
    const found = new Map<string, Row>()
    for (const element of member) {
      for (const row of enter([[]], element, step, ofEach)) if (row.length > 0) found.set(row.join('\0'), row)
      if (rows.length * found.size <= MAX_ENTRIES) continue
      throw new Misfit(`its field ${quote(step.path)} takes it over the limit of ${MAX_ENTRIES} entries`, true)
    }
    if (found.size > 0)
      rows = rows.flatMap((row) => Array.from(found.values(), (own) => Object.assign(row.slice(), own)))
    rows = walk(rows, member, positions)
  }
  return rows
}

function enter(rows: Row[], value: unknown, { path, ends }: Step, next: readonly Step[]): Row[] {
  if (value === undefined || value === null) return rows
  for (const [at, field] of ends) {
    try {
      const part = partOf(value as KeyPart, field)
      for (const row of rows) row[at] = part
    } catch (error) {
      throw error instanceof LimitError
        ? new Misfit(`its field ${quote(path)} is too long for a key`, true)
        : new Misfit(`its field ${quote(path)} holds ${describe(value)}, which cannot be a part of a key`)
    }
  }
  return walk(rows, value, next)
}

/** A field that is absent or `null` adds nothing. */
function amountAt(record: unknown, path: string): number | bigint {
  const refuse = (what: string, isOverLimit = false): Misfit =>
    new Misfit(`its field ${quote(path)} ${what}, and a total sums one number or bigint of each record`, isOverLimit)
  let value = record
  for (const name of path.split('.')) {
    if (Array.isArray(value) && !isPosition(name)) throw refuse('lies in an array')
    value = memberOf(value, name)
  }
  if (value === undefined || value === null) return 0
  if (typeof value === 'bigint') {
    if (BigInt.asIntN(MAX_SUMMED_BITS, value) === value) return value
    throw refuse(`is over the limit of ${MAX_SUMMED_BITS} bits`, true)
  }
  if (Number.isFinite(value)) return value as number
  throw refuse(`holds ${typeof value === 'number' ? value : typeof value === 'string' ? 'text' : kindOf(value)}`)
}

function isPosition(name: string): boolean {
  return POSITION.test(name)
}

function memberOf(value: unknown, name: string): unknown {
  if (value instanceof Map) return value.get(name)
  return typeof value === 'object' && value && Object.hasOwn(value, name) ? Reflect.get(value, name) : undefined
}

function describe(value: unknown): string {
  if (typeof value === 'string') return 'a lone surrogate'
  return value instanceof Date ? 'an invalid Date' : kindOf(value)
}
