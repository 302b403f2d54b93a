import { Token, Type, objectToTokens } from 'cborg'
import { TAG_DATE_EPOCH, TAG_MAP, TAG_SET, structBigIntEncoder } from 'cborg/taglib'
import { kindOf, quote } from '#kit'

type Tokens = Token | Tokens[]

/** Far below the depth at which reading would overflow the stack, so whatever is written can be read. */
const MAX_DEPTH = 256

/** The value as CBOR's tokens. Throws for anything in it that would come back changed, and says where that is. */
export function tokensOf(value: unknown): Tokens {
  return new Walk().value(value)
}

class Walk {
  /** The objects that are being walked, and the field or position that was reached in each. */
  readonly #parents: object[] = []
  readonly #path: (string | number)[] = []

  value(value: unknown): Tokens {
    if (typeof value === 'function' || typeof value === 'symbol') throw this.#refuse(kindOf(value))
    if (typeof value === 'string' && !value.isWellFormed()) throw this.#refuse('a lone surrogate')
    if (typeof value === 'bigint') return structBigIntEncoder(value)
    if (Object.is(value, -0)) return new Token(Type.float, -0)
    if (typeof value !== 'object' || value === null) return objectToTokens(value)

    if (this.#parents.includes(value)) throw this.#refuse('an object that contains itself')
    if (this.#parents.length === MAX_DEPTH) throw this.#refuse(`objects more than ${MAX_DEPTH} deep`)
    this.#parents.push(value)
    const tokens = this.#object(value)
    this.#parents.pop()
    return tokens
  }

  #object(value: object): Tokens {
    const type = typeOf(value)
    if (type === 'Uint8Array') return new Token(Type.bytes, value)
    if (!['Object', 'Array', 'Date', 'Set', 'Map'].includes(type)) throw this.#refuse(`an instance of ${type}`)
    if (Object.getOwnPropertySymbols(value).some((name) => Object.prototype.propertyIsEnumerable.call(value, name))) {
      throw this.#refuse('a field named by a symbol')
    }

    const names = Object.keys(value)
    if (type === 'Object') {
      const fields = names.sort().map((name) => [this.value(name), this.#at(name, Reflect.get(value, name))])
      return [new Token(Type.map, names.length), fields]
    }
    if (Array.isArray(value)) {
      // Positions are listed first, so if their count and the last one are right, they are all there.
      if (names.length !== value.length || (names.at(-1) ?? '-1') !== String(value.length - 1)) {
        throw this.#refuse('an array with holes or named fields')
      }
      return this.#list(value)
    }
    if (names.length > 0) throw this.#refuse(`a ${type} with fields of its own`)
    if (type === 'Date') return [new Token(Type.tag, TAG_DATE_EPOCH), objectToTokens((value as Date).getTime() / 1000)]
    if (type === 'Set') return [new Token(Type.tag, TAG_SET), this.#list([...(value as Set<unknown>)])]
    const entries = [...(value as Map<unknown, unknown>)].map((entry, at) => entry.map((half) => this.#at(at, half)))
    return [new Token(Type.tag, TAG_MAP), new Token(Type.map, entries.length), entries]
  }

  #list(items: readonly unknown[]): Tokens {
    return [new Token(Type.array, items.length), items.map((item, at) => this.#at(at, item))]
  }

  #at(place: string | number, value: unknown): Tokens {
    this.#path.push(place)
    const tokens = this.value(value)
    this.#path.pop()
    return tokens
  }

  #refuse(what: string): Error {
    const where = this.#path.length > 0 ? `, at ${quote(this.#path.join('.'))}` : ''
    return new TypeError(`CBOR cannot hold ${what}${where}`)
  }
}

/** The name of an object's class. Unlike `instanceof`, it tells a subclass apart, and knows another realm's classes. */
function typeOf(value: object): string {
  const prototype = Object.getPrototypeOf(value) as object | null
  const builtIn = Object.prototype.toString.call(value).slice('[object '.length, -1)
  if (prototype === null) return builtIn
  const name = Object.hasOwn(prototype, 'constructor') ? prototype.constructor.name : ''
  if (name === builtIn || (name === 'Buffer' && builtIn === 'Uint8Array')) return builtIn
  return name ? `class ${quote(name)}` : 'a class without a name'
}
