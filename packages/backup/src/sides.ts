import { MirrorDatastore } from '#core'
import type { Reach } from '#core/internal'

/** False for a store in a side of a mirror that is closed or has missed writes. */
export function isCurrent({ member, route: { steps } }: Reach): boolean {
  return steps.every(({ parent }, index) => {
    if (!(parent.store instanceof MirrorDatastore)) return true
    const side = parent.store.status().sides[parent.children.indexOf(steps[index + 1]?.parent ?? member)]
    return side?.state === 'current' || side?.state === 'damaged'
  })
}
