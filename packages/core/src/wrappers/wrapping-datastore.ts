import { type Awaitable, allFinished, attempt, ignore } from '../async/promises.js'
import { AbstractDatastore } from '../datastore/abstract-datastore.js'
import { checkStore, normalizeOperations } from '../datastore/arguments.js'
import { checkAtomic } from '../datastore/calls.js'
import type { BatchOptions, CallOptions, Datastore, OpenOptions, Operation, Traits } from '../datastore/datastore.js'
import { commonTraits, completeTraits } from '../datastore/traits.js'
import { checkHonoured, underLock } from '../stack/hand-written.js'
import { hooksOf, linkTo, preflight } from '../stack/hooks.js'
import { memberOf } from '../stack/member.js'
import { watchDirectCalls } from './direct-calls.js'

export const openChildren = Symbol('cairnstore.openChildren')
export const closeChildren = Symbol('cairnstore.closeChildren')

/**
 * The base of every wrapper. Each method forwards to the same method of the child, so a wrapper overrides only what
 * it cares about and calls `super`, before any `await`, with the options that it got.
 *
 * It has no `check`, `scrub` or `gc`: the helpers find those through `children`. Overriding `put` does not see
 * `batch`; to see every key or value, extend `TransformingDatastore`.
 */
export class WrappingDatastore<Child extends Datastore = Datastore> extends AbstractDatastore {
  readonly traits: Traits
  /** The stores directly beneath. They open and close with this one. */
  readonly children: readonly Child[]
  /** The first child, to which calls are forwarded. */
  readonly child: Child

  /**
   * @param child - One store, or several.
   * @param traits - Those left out are the weakest of the children's, and the type is the name of the class.
   */
  constructor(child: Child | readonly Child[], traits: Partial<Traits> = {}) {
    const given = (Array.isArray(child) ? child : [child]) as readonly Child[]
    for (const each of given) checkStore('A wrapped store', each)
    const children = Object.freeze(given.map(underLock))
    super(children, {
      open: (options) => this.#changing(() => this.#open(options)),
      reopen: (options) => this[openChildren](options),
      close: (options) => this.#changing(() => this.#close(options)),
      // A wrapper that can do without a child has its own way of opening them.
      onlyOpensChildren: () =>
        !this._open && children.every((_, index) => hooksOf(this)[linkTo]?.(index).unavailable === undefined),
    })
    this.children = children
    this.child = children[0] as Child
    const inherited = commonTraits(children.map((each) => each.traits))
    this.traits = completeTraits(traits, { ...inherited, type: new.target.name || 'wrapper' })
    if (children.length > 1) watchDirectCalls(memberOf(this))
  }

  /** Runs once the children are open, before any call gets through. It works on `this.child`, not on `this`. */
  protected _open?(options: OpenOptions): Awaitable<void>

  /** Runs once the calls in flight have finished, before the children close. */
  protected _close?(): Awaitable<void>

  /**
   * Also runs when `open` is called on an open wrapper.
   * @internal
   */
  protected async [openChildren](options: OpenOptions): Promise<void> {
    const member = memberOf(this)
    for (const child of member.children) await child.openFor(member, options)
  }

  /**
   * Also runs after a failed open.
   * @internal
   */
  protected async [closeChildren](options: CallOptions | undefined): Promise<void> {
    const member = memberOf(this)
    await allFinished(member.children.map((child) => child.closeFor(member, options)))
  }

  /** @internal */
  [preflight](operations: readonly Operation[], options: BatchOptions): void {
    if (this.children.length === 1) preflightOn(this.child, operations, options)
    else checkAtomic(this.traits, normalizeOperations(operations, this.traits), options)
  }

  async #changing(step: () => Promise<void>): Promise<void> {
    const beneath = memberOf(this).subtree().slice(1)
    for (const member of beneath) member.changingAbove++
    try {
      await step()
    } finally {
      for (const member of beneath) member.changingAbove--
    }
  }

  async #open(options: OpenOptions): Promise<void> {
    try {
      await this[openChildren](options)
      await this._open?.(options)
    } catch (error) {
      await this[closeChildren](options).catch(ignore)
      throw error
    }
  }

  #close(options: CallOptions | undefined): Promise<void> {
    return attempt(() => this._close?.()).finally(() => this[closeChildren](options))
  }
}

/** Throws what the store would refuse this batch with, as far as that can be known without writing. */
export function preflightOn(store: Datastore, operations: readonly Operation[], options: BatchOptions): void {
  const hooks = hooksOf(store)
  if (hooks[preflight]) {
    hooks[preflight](operations, options)
  } else {
    checkHonoured(store, options)
    checkAtomic(store.traits, normalizeOperations(operations, store.traits), options)
  }
}
