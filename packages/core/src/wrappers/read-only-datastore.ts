import {
  type BatchOptions,
  type Datastore,
  type Operation,
  ReadOnlyError,
  WrappingDatastore,
  type WriteOptions,
} from '../framework.js'
import { declare } from '../kit.js'

/**
 * Refuses every write with `ReadOnlyError`. Through it, `check` and `scrub` run only as dry runs, and so reject on
 * damage; `gc` skips what lies beneath.
 */
export class ReadOnlyDatastore extends WrappingDatastore {
  constructor(child: Datastore) {
    super(child, { type: 'readonly' })
    declare(this, { link: () => ({ readOnly: true }) })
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
}

function refusal(): ReadOnlyError {
  return new ReadOnlyError('The store is read-only. Nothing was written.')
}
