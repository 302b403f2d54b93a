import type { Datastore } from '../../contract/datastore.js'
import { isUnder } from '../../contract/keys.js'
import { type Member, memberOf } from './member.js'
import { routesOf } from './routes.js'

/** A wrapper that must see every write of some keys of a store beneath it. */
export interface WrapperAbove {
  type: string
  /** It goes on from "the wrapper, which". */
  does: 'encodes the values' | 'keeps several copies' | 'records the writes'
  /** Those keys lie beneath this prefix, as the store spells it. Empty for all. */
  prefix: string
}

/** What was built on top of one store, opened or not. It refers to no wrapper for long, so those can be collected. */
export class WrappersAbove {
  readonly #store: Datastore
  readonly #found = new Map<string, WrapperAbove>()
  readonly #unseen: Member[] = []

  constructor(store: Datastore) {
    this.#store = store
  }

  /** Its constructor has yet to declare its links, so it is looked at later. */
  add(wrapper: Member): void {
    if (this.#unseen.push(wrapper) === 1) queueMicrotask(() => this.#look())
  }

  /** Those that a write of this key would pass by, or without a key, a write of any. */
  passedBy(key?: string): WrapperAbove[] {
    this.#look()
    return [...this.#found.values()].filter(({ prefix }) => key === undefined || isUnder(key, prefix))
  }

  #look(): void {
    for (const { store, declared } of this.#unseen.splice(0)) {
      if (!declared.link && !declared.records) continue
      try {
        this.#lookAt(store, declared.records !== undefined)
      } catch {
        // Its constructor failed half way, so nobody has it.
      }
    }
  }

  #lookAt(wrapper: Datastore, keepsRecords: boolean): void {
    for (const { store, steps, span } of routesOf(wrapper)) {
      const link = steps[0]?.link
      if (store !== this.#store || !link || link.readOnly || !span) continue
      const does =
        (link.transformsValues && 'encodes the values') ||
        (link.replica && 'keeps several copies') ||
        (keepsRecords && 'records the writes')
      if (does) this.#found.set(does + span.inner, { type: wrapper.traits.type, does, prefix: span.inner })
    }
  }
}

/** For the constructor of a store whose own methods write, and so would pass by the wrappers that are built on top of it. */
export function wrappersAbove(store: Datastore): Pick<WrappersAbove, 'passedBy'> {
  return (memberOf(store).wrappersAbove ??= new WrappersAbove(store))
}
