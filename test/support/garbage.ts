import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { expect } from 'vitest'

setFlagsFromString('--expose-gc')
const collect = runInNewContext('gc')

/** `expect.poll` that collects garbage before each look. Finalizers run between looks. */
export function afterCollecting(look) {
  return expect.poll(
    () => {
      collect()
      return look()
    },
    { timeout: 30_000 },
  )
}

/** How many of the weak references still have their target. */
export function countAlive(references) {
  return references.filter((reference) => reference.deref()).length
}
