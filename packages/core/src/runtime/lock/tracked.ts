import type { PersistentDatastore } from '../../contract/capabilities.js'
import type { Member } from '../stack/member.js'
import { JOB_NAMES, lockedJob } from './job.js'

/** Substitutes for the capabilities that `owner` has, by name, through which the framework hears of a direct call. */
export function trackedCapabilities(member: Member, owner: object): Map<string, unknown> {
  const methods = new Map<string, unknown>()
  const has = (name: string): boolean => typeof Reflect.get(owner, name) === 'function'
  for (const name of JOB_NAMES) if (has(name)) methods.set(name, lockedJob(member, name, owner))
  if (has('diskUsage')) methods.set('diskUsage', countedDiskUsage(member, owner))
  return methods
}

/** The `diskUsage` that `owner` has, made to tell the helper when a wrapper asks it directly. */
function countedDiskUsage(member: Member, owner: object): PersistentDatastore['diskUsage'] {
  return (options) => {
    options?.counted?.add(member.store)
    return (owner as PersistentDatastore).diskUsage.call(member.store, options)
  }
}
