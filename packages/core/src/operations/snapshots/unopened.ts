// A snapshot holds the moment of its call even if its stack has yet to open.

import type { OpenOptions } from '../../contract/datastore.js'
import type { Member } from '../../runtime/stack/member.js'

/** Opens a stack that was never opened. A hand-written wrapper leaves that to its children's first calls. */
export function openIfNew(member: Member, options: OpenOptions): void {
  if (member.lifecycle) member.gate.onBlockedCall?.(options)
  else for (const child of member.children) openIfNew(child, options)
}

/**
 * The groups of stores to capture together. Usually that is one group. But if the top is a new wrapper, such as a
 * namespace made for the occasion, the stores already in use cannot wait for it to open, since later writes would reach
 * them meanwhile. They then form their own group, unless an unopened wrapper does work as it opens, which may be to
 * repair them.
 */
export function groupsOf(root: Member, members: readonly Member[]): (readonly Member[])[] {
  const unopened = members.filter(isUnopened)
  if (!unopened.includes(root) || unopened.some(worksOnOpen)) return [members]
  return [members.filter((member) => !unopened.includes(member)), unopened]
}

/** Neither open nor opening, so no call is waiting in it. */
function isUnopened({ lifecycle }: Member): boolean {
  return lifecycle !== undefined && lifecycle.wanted !== 'open'
}

function worksOnOpen({ lifecycle, children }: Member): boolean {
  return children.length > 0 && !lifecycle?.onlyOpensChildren
}
