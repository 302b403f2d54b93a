import type { Member } from '../stack/member.js'
import { hasMethod } from './capabilities.js'
import { countedDiskUsage } from './disk-usage.js'
import { JOB_NAMES, lockedJob } from './job.js'

/** Stand-ins for the capabilities that `owner` has, by name, through which the framework hears of a direct call. */
export function trackedCapabilities(member: Member, owner: object): Map<string, unknown> {
  const methods = new Map<string, unknown>()
  for (const name of JOB_NAMES) if (hasMethod(owner, name)) methods.set(name, lockedJob(member, name, owner))
  if (hasMethod(owner, 'diskUsage')) methods.set('diskUsage', countedDiskUsage(member, owner))
  return methods
}
