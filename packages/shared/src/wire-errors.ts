import * as core from '#core'

/** An error as it travels. */
interface SentError {
  name: string
  message: string
  /** Its own plain fields, such as `code`, `key` and `transient`. */
  fields: Record<string, unknown>
  cause?: SentError | undefined
  errors?: SentError[] | undefined
  report?: core.Report | undefined
}

const MAX_CAUSES = 4

const CLASSES = new Map<string, unknown>(
  Object.entries({ ...core, TypeError, RangeError, SyntaxError }).filter(([name]) => name.endsWith('Error')),
)

export function encodeError(thrown: unknown, depth = 0): SentError {
  const error = thrown instanceof Error ? thrown : new Error(String(thrown))
  const fields = Object.entries(error).filter(
    ([name, value]) =>
      (name === 'range' && error instanceof core.DatastoreError) ||
      ['string', 'number', 'boolean'].includes(typeof value),
  )
  const failed = error instanceof core.MaintenanceError ? error : undefined
  return {
    name: error.name,
    message: error.message,
    fields: Object.fromEntries(fields),
    cause: error.cause instanceof Error && depth < MAX_CAUSES ? encodeError(error.cause, depth + 1) : undefined,
    errors: failed?.errors.map((each) => encodeError(each, depth + 1)),
    report: failed?.report,
  }
}

/** Ours keep their class, and so do JavaScript's commonest. Any other is an `Error` with its name and its fields. */
export function decodeError(sent: unknown): Error {
  const { name, message, fields, cause, errors, report } = sent as SentError
  if (report && errors) return new core.MaintenanceError(message, report, errors.map(decodeError))
  const Class = (CLASSES.get(name) ?? Error) as ErrorConstructor
  return Object.assign(
    new Class(
      Class === (core.ConflictError as unknown) ? String(fields['key']) : message,
      cause ? { cause: decodeError(cause) } : {},
    ),
    { name, message },
    fields,
  )
}
