import { isAbsolute, join, resolve } from 'node:path'
import { type Awaitable, type Datastore, InvalidArgumentError, LimitError, UnsupportedError } from '#core'
import { checkStore, messageOf, quote, routesOf, stackOf } from '#kit'
import { isInside } from '../folders.js'
import type { Fields } from './fields.js'
import type { SpecFile } from './spec-file.js'
import type { FieldKinds, StoreSpec } from './store-spec.js'

/** A type that may use all of `SpecReader`. */
export type BuiltInType = (spec: SpecReader) => Awaitable<Datastore>

/** What one kind of spec file may hold. */
interface Dialect {
  types: ReadonlyMap<string, BuiltInType>
  /** Refuse the fields that no type asks for. Another program's file has many. */
  strict: boolean
  unknownType(fields: Fields, type: string): Error
}

/** Where a back end of a spec keeps its data. */
export interface Home {
  /** The same in any spec that names the same data. */
  id: string
  type: string
  /** For messages. It holds no secret. */
  name: string
  /** Its files or folders, of which a server has none. */
  paths: string[]
  fields: Record<string, unknown>
}

/** Ways to build something other than what the spec says. */
export interface Variation {
  /** The types of wrappers whose children take their places. They are not built, and so need no secret. */
  skipped?: readonly string[]
  /** Leave out each wrapper that hides what its child stores. */
  raw?: boolean
  /** Other places for some paths, by the resolved path. */
  moved?: ReadonlyMap<string, string>
  /** A store in the place of this back end, if it is to have one. */
  substitute?: (home: Home) => Datastore | undefined
}

/** The fields that say where a server's data is. */
const ADDRESSES: Record<string, string[] | undefined> = {
  postgres: ['table', 'connectionStringEnv'],
  s3: ['bucket', 'prefix', 'endpoint'],
}

/** A stack that has not been opened. */
export interface Stack {
  store: Datastore
  /** The file or folder of each store that has one. */
  paths: ReadonlyMap<Datastore, string>
  /** The types that its spec names. */
  types?: ReadonlySet<string>
  /** The spec that it was built from, and the home of each of its back ends. */
  spec?: { file: SpecFile; homes: ReadonlyMap<Datastore, Home> }
  /** Its spec asks for it to be shared between processes. */
  shared?: boolean | undefined
}

/** Makes the stores of one spec file. It opens nothing, so a bad spec leaves no trace. */
export class StackBuilder {
  readonly paths = new Map<Datastore, string>()
  readonly types = new Set<string>()
  readonly homes = new Map<Datastore, Home>()
  readonly variation: Variation
  readonly #directory: string
  readonly #file: string
  readonly #dialect: Dialect
  readonly #taken: string[] = []

  constructor(directory: string, file: string, dialect: Dialect, variation: Variation = {}) {
    this.variation = variation
    this.#directory = directory
    this.#file = file
    this.#dialect = dialect
  }

  async build(fields: Fields): Promise<Datastore> {
    const type = fields.required('type', 'string')
    const make = this.#dialect.types.get(type)
    if (!make) throw this.#dialect.unknownType(fields, type)
    this.types.add(type)
    if (this.variation.skipped?.includes(type)) return this.build(fields.object('child'))
    const spec = new SpecReader(fields, this)
    let store: Datastore
    try {
      store = await make(spec)
      checkStore(`What the type ${quote(type)} made`, store)
    } catch (error) {
      throw messageOf(error).startsWith(`${this.#file}:`) ? error : located(error, fields)
    }
    if (this.#dialect.strict) fields.refuseOthers(`the type ${quote(type)}`)
    if (spec.paths[0] !== undefined) this.paths.set(store, spec.paths[0])
    if (!spec.hasChildren) {
      const home = homeOf(type, fields, spec.paths)
      const substitute = this.variation.substitute?.(home)
      if (substitute) return substitute
      for (const route of routesOf(store)) if (route.isBackEnd) this.homes.set(route.store, home)
    }
    if (!this.variation.raw) return store
    const [own, child] = stackOf(store).layers
    return child && (own?.does ?? own?.role) ? child.route.store : store
  }

  /** Two stores in one folder, or one inside another, would take each other's files for damage. */
  claimPath(fields: Fields, field: string): string {
    const given = fields.required(field, 'string')
    if (given.trim() === '') throw fields.refuse(field, 'is empty. It must name a folder, such as "data".')
    if (given.trim() !== given) throw fields.refuse(field, `is ${quote(given)}, with a space at one end. Remove it.`)
    if (/\p{Cc}/u.test(given)) {
      throw fields.refuse(field, `is ${quote(given)}, with a control character in it. Write / or \\\\ for \\.`)
    }
    if (/^~($|[/\\])/.test(given))
      throw fields.refuse(field, 'starts with ~, which only a shell expands. Spell it out.')

    const path = isAbsolute(given) ? given : join(this.#directory, given)
    const whole = resolve(path)
    if (isInside(resolve(this.#directory), whole)) {
      throw fields.refuse(field, 'holds the spec itself. Give the store a folder of its own, such as "data".')
    }
    const other = this.#taken.find((each) => isInside(whole, each) || isInside(each, whole))
    if (other !== undefined) {
      throw fields.refuse(field, `overlaps ${quote(other)}, which another store uses. Give each a folder of its own.`)
    }
    this.#taken.push(whole)
    return path
  }
}

/** `StoreSpec`, with the raw fields for the built-in types. */
export class SpecReader implements StoreSpec {
  readonly fields: Fields
  readonly builder: StackBuilder
  /** As the spec has them, though they be moved. */
  readonly paths: string[] = []
  hasChildren = false

  constructor(fields: Fields, builder: StackBuilder) {
    this.fields = fields
    this.builder = builder
  }

  required<Kind extends keyof FieldKinds>(field: string, kind: Kind): FieldKinds[Kind] {
    return this.fields.required(field, kind)
  }

  optional<Kind extends keyof FieldKinds>(field: string, kind: Kind): FieldKinds[Kind] | undefined {
    return this.fields.optional(field, kind)
  }

  path(field = 'path'): string {
    const path = this.builder.claimPath(this.fields, field)
    this.paths.push(path)
    return this.builder.variation.moved?.get(resolve(path)) ?? path
  }

  secret(field: string, fallback?: string): string {
    const name = fallback === undefined ? this.required(field, 'string') : (this.optional(field, 'string') ?? fallback)
    // Someone may have put the secret itself here, so only what looks like a variable's name is ever shown.
    if (!/^[A-Z_][A-Z\d_]*$/.test(name)) {
      throw this.fields.refuse(field, 'must be the name of an environment variable, in capitals, not its value.')
    }
    const value = process.env[name]
    if (!value) throw this.fields.refuse(field, `needs the environment variable ${name}, which is not set.`)
    return value
  }

  /** Refuses these fields, which would put a secret in the spec. */
  refuseSecrets(...names: string[]): void {
    const name = names.find((each) => this.fields.has(each))
    if (name === undefined) return
    throw this.fields.refuse(name, `is a secret. Keep it in an environment variable, and give its name in ${name}Env.`)
  }

  async child(field = 'child'): Promise<Datastore> {
    return this.build(this.fields.object(field))
  }

  async children(field = 'children'): Promise<Datastore[]> {
    const stores: Datastore[] = []
    for (const fields of this.fields.objects(field)) stores.push(await this.build(fields))
    return stores
  }

  build(child: Fields): Promise<Datastore> {
    this.hasChildren = true
    return this.builder.build(child)
  }
}

function homeOf(type: string, given: Fields, shown: readonly string[]): Home {
  const { mountpoint: _mountpoint, ...fields } = given.toObject()
  const paths = shown.map((path) => resolve(path))
  const address = ADDRESSES[type]?.map((field) => fields[field])
  const where =
    shown.length > 0 ? shown.join(', ') : quote(typeof address?.[0] === 'string' ? address[0] : JSON.stringify(fields))
  const id = JSON.stringify([type, paths.length > 0 ? paths : (address ?? fields)])
  return { id, type, name: `${type} ${where}`, paths, fields }
}

/** A constructor's refusal, with the place in the spec that caused it. */
export function located(cause: unknown, fields: Fields): Error {
  const Kind = [LimitError, UnsupportedError].find((each) => cause instanceof each) ?? InvalidArgumentError
  return new Kind(`${fields.locate()}: ${messageOf(cause)}`, { cause })
}
