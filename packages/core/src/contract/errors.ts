import type { Report } from './capabilities.js'
import type { Range } from './datastore.js'
import { quote } from './messages.js'

/** What an error is about, beside its cause. */
export interface DatastoreErrorOptions extends ErrorOptions {
  key?: string | undefined
  range?: Range | undefined
}

/** The base of every error that a store gives, bar an abort's reason. Tell them apart by `code`. */
export abstract class DatastoreError extends Error {
  abstract readonly code: string
  /** The key that it is about, if any, as the caller spells it. */
  declare readonly key?: string
  /** The keys that it may touch, likewise. */
  declare readonly range?: Range

  constructor(message?: string, options?: DatastoreErrorOptions) {
    super(message, options)
    if (options?.key !== undefined) this.key = options.key
    if (options?.range) this.range = options.range
  }
}

/** The key is not a string, is empty or `/`, holds a lone surrogate, or names a wrapper's own record. */
export class InvalidKeyError extends DatastoreError {
  override readonly name = 'InvalidKeyError'
  readonly code = 'ERR_INVALID_KEY'
}

/** A value, option, spec or folder is not what the call takes. Nothing was changed. */
export class InvalidArgumentError extends DatastoreError {
  override readonly name = 'InvalidArgumentError'
  readonly code = 'ERR_INVALID_ARGUMENT'
}

/** Something is over a stated limit. */
export class LimitError extends DatastoreError {
  override readonly name = 'LimitError'
  readonly code = 'ERR_LIMIT'
}

/** The store was closed before the call, or during a scan or job. */
export class ClosedError extends DatastoreError {
  override readonly name = 'ClosedError'
  readonly code = 'ERR_CLOSED'
}

/** Another instance or process has the store open. */
export class LockedError extends DatastoreError {
  override readonly name = 'LockedError'
  readonly code = 'ERR_LOCKED'
}

/** Stored data is damaged. */
export class CorruptError extends DatastoreError {
  override readonly name = 'CorruptError'
  readonly code = 'ERR_CORRUPT'
}

/** The disk, the network or a driver failed. A write that fails so may have been applied. */
export class IOError extends DatastoreError {
  override readonly name = 'IOError'
  readonly code = 'ERR_IO'
  /** The same call may succeed later. `RetryDatastore` tries these again. */
  readonly transient: boolean
  /** The write is known not to have been applied. Only then does `RetryDatastore` repeat one with `expect`. */
  readonly unapplied: boolean

  constructor(
    message: string,
    options?: DatastoreErrorOptions & { transient?: boolean | undefined; unapplied?: boolean | undefined },
  ) {
    super(message, options)
    this.transient = options?.transient ?? false
    this.unapplied = options?.unapplied ?? false
  }
}

/** A key was put that no mount covers. */
export class NoMountError extends DatastoreError {
  override readonly name = 'NoMountError'
  readonly code = 'ERR_NO_MOUNT'
}

/** A write was made to a read-only store, a snapshot or a replica. */
export class ReadOnlyError extends DatastoreError {
  override readonly name = 'ReadOnlyError'
  readonly code = 'ERR_READ_ONLY'
}

/** The stack cannot honour the request, or a format's version is unknown. Nothing was changed. */
export class UnsupportedError extends DatastoreError {
  override readonly name = 'UnsupportedError'
  readonly code = 'ERR_UNSUPPORTED'
}

/** The stack is not the one that wrote the data. Nothing was changed. */
export class LayoutError extends DatastoreError {
  override readonly name = 'LayoutError'
  readonly code = 'ERR_LAYOUT'
}

/** A job threw, or damage is left unrepaired. The other stores' jobs ran all the same. */
export class MaintenanceError extends DatastoreError {
  override readonly name = 'MaintenanceError'
  readonly code = 'ERR_MAINTENANCE'
  /** All that was run and found. */
  readonly report: Report
  /** What the jobs threw, and a `CorruptError` for each store with damage left. */
  readonly errors: readonly unknown[]

  constructor(message: string, report: Report, errors: readonly unknown[]) {
    super(message, { cause: errors[0] })
    this.report = report
    this.errors = errors
  }
}

/** A cursor or token is malformed, pruned, or from another query or history. */
export class CursorError extends DatastoreError {
  override readonly name = 'CursorError'
  readonly code = 'ERR_CURSOR'
}

/** A rollback or fork would undo what is final. */
export class FinalityError extends DatastoreError {
  override readonly name = 'FinalityError'
  readonly code = 'ERR_FINALITY'
}

/** A key does not hold what the batch expected. Nothing was written. */
export class ConflictError extends DatastoreError {
  override readonly name = 'ConflictError'
  readonly code = 'ERR_CONFLICT'
  declare readonly key: string

  constructor(key: string, options?: ErrorOptions) {
    super(`Key ${quote(key)} does not hold the expected value. Nothing was written.`, { ...options, key })
  }
}

/** A write would give two records the same values in a unique index. Nothing was written. */
export class UniqueError extends DatastoreError {
  override readonly name = 'UniqueError'
  readonly code = 'ERR_UNIQUE'
  /** The index's name. */
  readonly index: string

  constructor(message: string, options: DatastoreErrorOptions & { index: string }) {
    super(message, options)
    this.index = options.index
  }
}
