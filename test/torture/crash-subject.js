// The module that the kills are run on. The query of its URL names the stack.

import { renameSync, rmSync } from 'node:fs'
import { HARMS, TARGETS, filesOf, harmFile } from './file-faults.js'
import { createStack, isMirror, sidesOf } from './stacks.js'

const name = new URL(import.meta.url).search.slice(1)

export const create = (location) => createStack(name, location)

/** A bare flatfs has no second copy of anything, so there is nothing for it to repair. */
export const damage = name === 'flatfs' ? undefined : damageOneSide

function damageOneSide(location, below) {
  const pick = (choices) => choices[below(choices.length)]
  const { type, folder } = pick(sidesOf(name, location))
  if (isMirror(name) && below(4) === 0) {
    // Renamed first, so that a kill cannot leave half of it.
    rmSync(`${folder}.gone`, { recursive: true, force: true })
    renameSync(folder, `${folder}.gone`)
    return
  }
  const targets = isMirror(name) ? TARGETS[type] : ['manifest', 'CURRENT']
  const files = pick(targets.map((target) => filesOf(folder, target)).filter((each) => each.length > 0))
  harmFile(pick(files), pick(HARMS), below)
}
