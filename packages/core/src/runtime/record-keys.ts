import type { BatchOptions, Operation } from '../contract/datastore.js'
import { InvalidKeyError } from '../contract/errors.js'
import { expectAround } from '../contract/hidden-keys.js'
import { RECORDS_PREFIX, isUnder } from '../contract/keys.js'
import { quote } from '../contract/messages.js'
import { isOfJob } from './lock/job.js'
import type { Member } from './stack/member.js'

const RECORDS = `${RECORDS_PREFIX}/`

/**
 * Indexes, a default `ttlMs` and the disk's margin all spare a key with `/.cairnstore/` anywhere in it, since that is how
 * the records of a wrapper look beneath a namespace. So this refuses such a put if it comes from the app. Otherwise it
 * returns the options with which the stores beneath take the put.
 */
export function admitRecords(member: Member, operations: readonly Operation[], options: BatchOptions): BatchOptions {
  if (options.allowsRecords) return options
  let hasRecords = false
  for (const { type, key } of operations) {
    const at = type === 'put' ? key.indexOf(RECORDS) : -1
    if (at > 0 && !member.takesCopies && !options.replays && !isOfJob(options)) {
      throw new InvalidKeyError(
        `Key ${quote(key)} has the part ".cairnstore", which is reserved for the records of wrappers. Nothing was ` +
          'written. Use another name, or build the key with key(), which escapes its parts.',
        { key },
      )
    }
    hasRecords ||= at >= 0
  }
  return hasRecords ? { ...options, allowsRecords: true } : options
}

/** Refuses a write that touches the records which the store hides, and takes those out of the ranges that it expects. */
export function keepOut(
  { store }: Member,
  hidden: string,
  operations: readonly Operation[],
  options: BatchOptions,
): BatchOptions {
  const isOwn = ({ key }: { key: string }): boolean => isUnder(key, hidden)
  const { key } = operations.find(isOwn) ?? options.expect?.find(isOwn) ?? {}
  if (key)
    throw new InvalidKeyError(`Key ${quote(key)} is reserved for the records of the ${store.traits.type} wrapper.`, {
      key,
    })
  const expectRanges = options.expectRanges?.flatMap((range) => expectAround(hidden, range))
  return expectRanges ? { ...options, expectRanges } : options
}
