import { DEFAULT_LIMITS, checkCount, checkObject, checkType, invalid } from './arguments.js'
import type { Traits } from './datastore.js'
import { InvalidArgumentError } from './errors.js'

/** The claims of a back end that makes none. */
export const WEAKEST: Omit<Traits, 'type'> = { atomicBatch: false, durable: false, ...DEFAULT_LIMITS }

/** The traits that an author gave, checked, with `defaults` for the rest. */
export function completeTraits(given: Partial<Traits>, defaults: Omit<Traits, 'type'> & { type?: string }): Traits {
  checkObject('traits', given)
  const type = given.type ?? defaults.type
  if (typeof type !== 'string' || type === '') throw invalid('The trait type', 'a name', type)
  checkType('atomicBatch', given.atomicBatch, 'boolean')
  checkType('durable', given.durable, 'boolean')
  const limit = (name: keyof typeof DEFAULT_LIMITS): number => {
    checkCount(name, given[name])
    const value = given[name] ?? defaults[name]
    if (value > DEFAULT_LIMITS[name]) throw new InvalidArgumentError(`${name} can be at most ${DEFAULT_LIMITS[name]}.`)
    return value
  }
  return Object.freeze({
    type,
    atomicBatch: given.atomicBatch ?? defaults.atomicBatch,
    durable: given.durable ?? defaults.durable,
    maxKeyBytes: limit('maxKeyBytes'),
    maxValueBytes: limit('maxValueBytes'),
  })
}

/** What holds whichever of these stores a key lands in. */
export function commonTraits(all: readonly Omit<Traits, 'type'>[]): Omit<Traits, 'type'> {
  return {
    atomicBatch: all.length === 1 && all.every((traits) => traits.atomicBatch),
    durable: all.length > 0 && all.every((traits) => traits.durable),
    maxKeyBytes: all.reduce((least, traits) => Math.min(least, traits.maxKeyBytes), DEFAULT_LIMITS.maxKeyBytes),
    maxValueBytes: all.reduce((least, traits) => Math.min(least, traits.maxValueBytes), DEFAULT_LIMITS.maxValueBytes),
  }
}
