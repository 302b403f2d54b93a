import { connect } from '../datastore/abstract-datastore.js'
import { DEFAULT_LIMITS, type Limits } from '../datastore/arguments.js'
import { forwardWrite } from '../datastore/calls.js'
import type { Datastore } from '../datastore/datastore.js'
import { type Driver, OrderedCalls } from '../datastore/ordered-calls.js'
import { memberOf } from '../stack/member.js'
import type { WrappingDatastore } from './wrapping-datastore.js'

/**
 * For the constructor of a wrapper whose calls take several steps (a mirror, a retry). From now on its calls
 * are validated, kept in order key by key, awaited by jobs, snapshots and `close`, and handed to `driver`. What the
 * driver leaves out goes to the first child.
 */
export function driveWith(
  wrapper: WrappingDatastore<Datastore>,
  driver: Partial<Pick<Driver, 'get' | 'getMany' | 'has' | 'write' | 'sync' | 'scan'>>,
  limits: Limits = DEFAULT_LIMITS,
): void {
  const { child } = wrapper
  const whole: Driver = {
    get: driver.get?.bind(driver) ?? ((key, options) => child.get(key, options)),
    getMany: driver.getMany?.bind(driver) ?? ((keys, options) => child.getMany(keys, options)),
    has: driver.has?.bind(driver) ?? ((key, options) => child.has(key, options)),
    write: driver.write?.bind(driver) ?? forwardWrite.bind(undefined, child),
    sync: driver.sync?.bind(driver) ?? ((options) => child.sync(options)),
    scan: driver.scan?.bind(driver) ?? ((range, options) => child.scan(range, options)),
  }
  wrapper[connect](new OrderedCalls(whole, limits, memberOf(wrapper).gate))
}
