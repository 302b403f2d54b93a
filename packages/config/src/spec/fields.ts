import { type Node, getNodeValue } from 'jsonc-parser'
import { InvalidArgumentError } from '#core'
import { quote } from '#kit'
import type { SpecFile } from './spec-file.js'
import type { FieldKinds } from './store-spec.js'

const KIND_NAMES: Record<Node['type'], string> = {
  string: 'a string',
  number: 'a number',
  boolean: 'true or false',
  object: 'an object',
  array: 'an array',
  null: 'null',
  property: 'a field',
}

/** One object of a spec file. It remembers which fields were asked for, so that any other can be refused as a typo. */
export class Fields {
  readonly #file: SpecFile
  readonly #node: Node
  /** Such as `store.mounts[0]`; empty at the top. */
  readonly #name: string
  readonly #values = new Map<string, Node>()
  readonly #asked = new Set<string>()

  constructor(file: SpecFile, node: Node = file.root, name = '') {
    this.#file = file
    this.#node = node
    this.#name = name
    if (node.type !== 'object') throw this.refuse(undefined, `must be an object, not ${KIND_NAMES[node.type]}.`)
    for (const property of node.children ?? []) {
      const [key, value] = property.children as [Node & { value: string }, Node]
      const field = key.value as string
      const repeated = this.#values.has(field)
      this.#values.set(field, value)
      if (repeated) throw this.refuse(field, 'is given twice. Remove one.')
    }
  }

  /** Whether the field is there. This does not count as asking for it. */
  has(field: string): boolean {
    return this.#values.has(field)
  }

  optional<Kind extends keyof FieldKinds>(field: string, kind: Kind): FieldKinds[Kind] | undefined {
    this.#asked.add(field)
    return this.has(field) ? this.required(field, kind) : undefined
  }

  required<Kind extends keyof FieldKinds>(field: string, kind: Kind): FieldKinds[Kind] {
    return this.#take(field, kind).value as FieldKinds[Kind]
  }

  /** A number, or `"Infinity"`, which JSON has no number for. */
  optionalBound(field: string): number | undefined {
    if (this.#values.get(field)?.value !== 'Infinity') return this.optional(field, 'number')
    this.#asked.add(field)
    return Infinity
  }

  object(field: string): Fields {
    return new Fields(this.#file, this.#take(field, 'object'), this.#nameOf(field))
  }

  optionalObject(field: string): Fields | undefined {
    this.#asked.add(field)
    return this.has(field) ? this.object(field) : undefined
  }

  /** The objects in an array, of which there must be at least one. */
  objects(field: string): Fields[] {
    const { children = [] } = this.#take(field, 'array')
    if (children.length === 0) throw this.refuse(field, 'is empty. It needs at least one store.')
    return children.map((node, index) => new Fields(this.#file, node, `${this.#nameOf(field)}[${index}]`))
  }

  /** The elements of an array that may hold both. */
  stringsOrObjects(field: string): (string | Fields)[] {
    const { children = [] } = this.#take(field, 'array')
    const other = children.find(({ type }) => type !== 'string' && type !== 'object')
    if (other) throw this.refuse(field, `must hold only strings and objects, not ${KIND_NAMES[other.type]}.`)
    return children.map((node, index) =>
      node.type === 'string'
        ? (node.value as string)
        : new Fields(this.#file, node, `${this.#nameOf(field)}[${index}]`),
    )
  }

  /** The strings in an array, if the field is there. */
  optionalStrings(field: string): string[] | undefined {
    this.#asked.add(field)
    if (!this.has(field)) return undefined
    const { children = [] } = this.#take(field, 'array')
    const other = children.find(({ type }) => type !== 'string')
    if (other) throw this.refuse(field, `must hold only strings, not ${KIND_NAMES[other.type]}.`)
    return children.map(({ value }) => value as string)
  }

  /** All of the object. This does not count as asking for its fields. */
  toObject(): Record<string, unknown> {
    return getNodeValue(this.#node) as Record<string, unknown>
  }

  /** For an object whose fields the user names. */
  names(): string[] {
    return [...this.#values.keys()]
  }

  /** Refuses the first field that nobody asked for. */
  refuseOthers(owner: string): void {
    const [other] = this.#others()
    if (other === undefined) return
    throw this.refuse(other, `is not a field of ${owner}. Its fields are ${[...this.#asked].join(', ')}.`)
  }

  /** Where a field, or this object, is: `repo/cairnstore.json:3:14: store.path`. */
  locate(field?: string): string {
    const node = (field === undefined ? undefined : this.#values.get(field)?.parent) ?? this.#node
    const name = field === undefined ? this.#name || 'the spec' : this.#nameOf(field)
    return `${this.#file.placeOf(node.offset)}: ${name}`
  }

  /** The error for a field, or for this object. `problem` goes on from its name. */
  refuse(field: string | undefined, problem: string): InvalidArgumentError {
    return new InvalidArgumentError(`${this.locate(field)} ${problem}`)
  }

  #take(field: string, kind: Node['type']): Node {
    this.#asked.add(field)
    const node = this.#values.get(field)
    if (!node) {
      const others = this.#others().slice(0, 8).map(quote).join(', ')
      throw this.refuse(field, `is missing. It must be ${KIND_NAMES[kind]}.${others && ` Found here: ${others}.`}`)
    }
    if (node.type !== kind) throw this.refuse(field, `must be ${KIND_NAMES[kind]}, not ${KIND_NAMES[node.type]}.`)
    return node
  }

  #others(): string[] {
    return [...this.#values.keys()].filter((field) => !this.#asked.has(field))
  }

  #nameOf(field: string): string {
    if (!/^[\w$]{1,64}$/.test(field)) return `${this.#name}[${quote(field)}]`
    return this.#name ? `${this.#name}.${field}` : field
  }
}
