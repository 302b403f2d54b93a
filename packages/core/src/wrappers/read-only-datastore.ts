import type { Datastore, OpenOptions } from '../datastore/datastore.js'
import type { BatchOptions, Operation, WriteOptions } from '../datastore/datastore.js'
import { ReadOnlyError } from '../errors.js'
import { type Link, linkTo, preflight } from '../stack/hooks.js'
import { WrappingDatastore, openChildren } from './wrapping-datastore.js'

/**
 * Refuses every write with `ReadOnlyError`. Through it, `check` and `scrub` run only as dry runs, and so reject on
 * damage; `gc` skips what lies beneath.
 */
export class ReadOnlyDatastore extends WrappingDatastore {
  constructor(child: Datastore) {
    super(child, { type: 'readonly' })
  }

  override put(_key: string, _value: Uint8Array, _options?: WriteOptions): Promise<void> {
    return Promise.reject(refusal())
  }

  override delete(_key: string, _options?: WriteOptions): Promise<void> {
    return Promise.reject(refusal())
  }

  override batch(_operations: readonly Operation[], _options?: BatchOptions): Promise<void> {
    return Promise.reject(refusal())
  }

  /** @internal */
  protected override [openChildren](options: OpenOptions): Promise<void> {
    return super[openChildren]({ ...options, salvage: false })
  }

  /** @internal */
  override [preflight](): void {
    throw refusal()
  }

  /** @internal */
  [linkTo](): Link {
    return { readOnly: true }
  }
}

function refusal(): ReadOnlyError {
  return new ReadOnlyError('The store is read-only. Nothing was written.')
}
