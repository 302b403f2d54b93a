import type { Entry, JobOptions, JobResult, WrappingDatastore } from '../../framework.js'
import { Findings, TaskQueue, allFinished, messageOf, scanSlice, sliceOf, writeIfUnchanged } from '../../kit.js'
import { deadlineOf } from './format.js'

const CONCURRENT_DELETES = 64

/** Deletes the expired entries in the wrapper's child, beside traffic. What it cannot read, it reports and keeps. */
export async function sweep(wrapper: WrappingDatastore, options: JobOptions): Promise<JobResult> {
  const queue = new TaskQueue(CONCURRENT_DELETES)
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
      .map(
        ({ key, value }) =>
          options.dryRun === true ||
          queue.run(() => writeIfUnchanged(wrapper, { type: 'delete', key }, value, options)),
      )
    swept += (await allFinished(deletes)).filter(Boolean).length
    done += chunk.length
    options.onProgress?.({ done })
  }
  return {
    findings: findings.toArray(),
    notes: [`${options.dryRun ? 'Would delete' : 'Deleted'} ${swept} expired of ${done} keys.`],
  }
}
