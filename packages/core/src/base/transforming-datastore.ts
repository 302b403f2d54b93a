import type { Datastore, Traits } from '../contract/datastore.js'
import { declare } from '../runtime/stack/declare.js'
import { drive } from './drive.js'
import { TransformDriver } from './transform-driver.js'
import { TransformHooks } from './transform-hooks.js'

/**
 * The base of a wrapper that must see every key or value, to map, encrypt or validate it. It gives the mapping once,
 * by overriding the methods that it needs, and every call, `expect` and finding goes through it.
 *
 * The methods see normalized keys. They may throw to refuse a call: nothing of its batch is written then.
 */
export abstract class TransformingDatastore<Child extends Datastore = Datastore> extends TransformHooks<Child> {
  /** @param traits - State lower limits here if the mapping makes keys or values longer. */
  constructor(child: Child, traits?: Partial<Traits>) {
    super(child, traits)
    const driver = new TransformDriver(this)
    drive(this, driver)
    declare(this, { link: () => driver.link(), checksRanges: true })
  }
}
