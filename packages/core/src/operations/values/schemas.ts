import { ignore, isPromise } from '../../async/promises.js'
import { InvalidArgumentError } from '../../contract/errors.js'
import { messageOf, quote } from '../../contract/messages.js'
import { sameValue } from '../../contract/writes.js'
import { type Codec, checkCodec, json } from './codecs.js'

/** A [Standard Schema](https://standardschema.dev) whose output is `T`, as zod, valibot and ArkType make them. */
export interface StandardSchema<T> {
  readonly '~standard': {
    readonly version: 1
    readonly validate: (value: unknown) => unknown
    readonly types?: { readonly output: T } | undefined
  }
}

/** What says how values of `T` become bytes. */
export type CodecOrSchema<T> = StandardSchema<T> | (Codec<T> & { '~standard'?: never })

interface Issue {
  message: string
  path?: readonly (PropertyKey | { key: PropertyKey })[] | undefined
}

/** The codec, or one that checks each value against the schema and stores it in `format`. */
export function codecFrom<T>(given: CodecOrSchema<T>, format?: Codec<unknown>): Codec<T> {
  // A zod schema has `encode` and `decode` too, which know nothing of bytes.
  if (!('~standard' in Object(given))) {
    if (format !== undefined) throw new InvalidArgumentError('A second codec is only for the values of a schema.')
    return checkCodec(given as Codec<T>)
  }
  const schema = given as StandardSchema<T>
  const bytesOf = checkCodec(format ?? json)
  const decode = (bytes: Uint8Array): T => validate(schema, bytesOf.decode(bytes))
  const encode = (value: T): Uint8Array => {
    const bytes = bytesOf.encode(validate(schema, value))
    // Otherwise a write that resolved could never be read, or would be read as another value.
    const refuse = (why: string): TypeError =>
      new TypeError(
        `it would not be read back as it was written, since ${why}. A schema must take its own output unchanged. ` +
          'For a Date or another type that JSON lacks, give cbor as the codec.',
      )
    let again: Uint8Array
    try {
      again = bytesOf.encode(decode(bytes))
    } catch (error) {
      throw refuse(`then ${messageOf(error)}`)
    }
    if (!sameValue(bytes, again)) throw refuse('the schema changes it again at each read')
    return bytes
  }
  return { encode, decode }
}

function validate<T>(schema: StandardSchema<T>, value: unknown): T {
  const result = schema['~standard'].validate(value)
  if (isPromise(result)) {
    result.then(ignore, ignore)
    throw new TypeError('its schema is asynchronous. Run such checks before the write, and give a schema without them.')
  }
  const { value: output, issues } = result as { value: T; issues?: readonly Issue[] }
  if (!issues) return output
  const [{ message = '', path = [] } = {}] = issues
  const field = path.map((step) => String(typeof step === 'object' ? step.key : step)).join('.')
  const subject = field ? `its field ${quote(field)}` : 'it'
  throw Object.assign(new TypeError(`${subject} does not fit the schema: ${quote(message)}`), { issues })
}
