import pLimit from 'p-limit'
import {
  ConflictError,
  type Entry,
  type JobOptions,
  type JobResult,
  ReadOnlyError,
  UnsupportedError,
  type WrappingDatastore,
} from '../../framework.js'
import {
  Findings,
  allFinished,
  declarationsOf,
  messageOf,
  pause,
  routesOf,
  sameValue,
  scanSlice,
  sliceOf,
} from '../../kit.js'
import { deadlineOf } from './format.js'

const CONCURRENT_DELETES = 64

/** Deletes the expired entries in the wrapper's child, beside traffic. What it cannot read, it reports and keeps. */
export async function sweep(wrapper: WrappingDatastore, options: JobOptions): Promise<JobResult> {
  const limit = pLimit(CONCURRENT_DELETES)
  const findings = new Findings()
  const hasExpired = ({ key, value }: Entry): boolean => {
    try {
      return deadlineOf(value, key) <= Date.now()
    } catch (error) {
      findings.add({ message: messageOf(error), repaired: false, key })
      return false
    }
  }

  let done = 0
  let swept = 0
  for await (const chunk of scanSlice(wrapper.child, sliceOf(wrapper, options), options)) {
    const deletes = chunk
      .filter(hasExpired)
      .map((entry) => options.dryRun === true || limit(() => deleteUnlessRenewed(wrapper, entry, options)))
    swept += (await allFinished(deletes)).filter(Boolean).length
    done += chunk.length
    options.onProgress?.({ done })
  }
  return {
    findings: findings.toArray(),
    notes: [`${options.dryRun ? 'Would delete' : 'Deleted'} ${swept} expired of ${done} keys.`],
  }
}

async function deleteUnlessRenewed(wrapper: WrappingDatastore, entry: Entry, options: JobOptions): Promise<boolean> {
  const { child } = wrapper
  const { key } = entry
  try {
    await child.batch([{ type: 'delete', key }], { ...options, expect: [entry] })
    return true
  } catch (error) {
    if (error instanceof ConflictError || error instanceof ReadOnlyError) return false
    if (!(error instanceof UnsupportedError)) throw error
    if (routesOf(child).some(({ store }) => declarationsOf(store).shared)) throw error
  }
  // The child has no `expect`, so renewals are held off for the moment between looking and deleting.
  return pause(wrapper, options, async () => {
    const unchanged = sameValue(await child.get(key, options), entry.value)
    if (unchanged) await child.delete(key, options)
    return unchanged
  })
}
